"""Who borrows, and what was taken back."""
