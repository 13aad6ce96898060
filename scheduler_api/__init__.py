"""Wire protocols for schedulers. These views decode, call a service and encode; they reach nothing but the database."""
