"""What if: replaying jobs under another policy."""
