"""Replaying jobs under a policy, with the rules that a live cluster gets."""
