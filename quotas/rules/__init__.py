"""Decisions on plain values. Nothing here knows Django, the clock or the network."""
