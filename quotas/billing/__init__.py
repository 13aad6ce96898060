"""Prices and reports of use and cost."""
