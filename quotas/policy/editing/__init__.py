"""Changing the policy, from the pages, the API or a document."""
