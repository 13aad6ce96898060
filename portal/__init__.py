import gc

from portal.celery import app as celery_app

__all__ = ["celery_app"]

# A large cluster's snapshot, or a replay's jobs, are many objects, and each full collection walks them all.
gc.set_threshold(50_000, 20, 100)
