"""Taking borrowed GPUs back."""
