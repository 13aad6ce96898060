def tend() -> None:
    """Called every 10 s."""
