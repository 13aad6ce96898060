"""Requests for more GPUs, and the grants that come of them."""
