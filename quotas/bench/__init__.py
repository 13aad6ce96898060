"""Benchmarks that run on the sandbox."""
