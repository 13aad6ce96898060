"""Pods and their owners: why they wait, and whether another would fit."""
