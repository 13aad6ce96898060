"""The policy: its keys, its document and its tables."""
