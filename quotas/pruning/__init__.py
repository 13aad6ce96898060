"""Deleting old records."""
