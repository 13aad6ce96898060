"""Kubernetes objects, as we read and write them."""
