"""Measured load on nodes."""
