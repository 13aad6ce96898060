"""Budgets, with their warnings and blocks."""
