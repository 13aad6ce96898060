"""GPU nodes and pools."""
