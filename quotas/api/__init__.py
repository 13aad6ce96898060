"""The REST API. A module for each subject holds its shapes and its operations; `urls` gives them addresses."""
