"""Celery's tasks. The settings give each its queue and its period."""
