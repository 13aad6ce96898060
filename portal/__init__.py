"""Imports nothing slow, since a command that only calls a server starts here too."""

import gc
import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

# A large cluster's snapshot, or a replay's jobs, are many objects, and each full collection walks them all.
gc.set_threshold(50_000, 20, 100)
