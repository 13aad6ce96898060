"""The REST API. A module for each subject holds its shapes, its operations and its routes; `urls` joins them."""
