"""Signing in, tokens and accounts."""
