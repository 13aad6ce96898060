"""Decisions on plain values: who is admitted, who waits and who is evicted. No Django and no I/O."""
