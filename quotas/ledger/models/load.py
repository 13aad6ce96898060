from django.db import models


class MetricReading(models.Model):
    """The latest reading of one metric from Prometheus."""

    name = models.TextField(primary_key=True)
    values = models.JSONField(default=dict)  # a fraction for each node that has one; emptied once stale
    stamp = models.TextField(default="")  # new with each change of the values, which every process caches
    read_at = models.DateTimeField(null=True)  # the last success
    tried_at = models.DateTimeField()
    error = models.TextField(default="")


class Binding(models.Model):
    """A pod of any kind that was bound lately, kept for the hot value."""

    uid = models.TextField(primary_key=True)
    node = models.TextField()
    bound_at = models.DateTimeField(db_index=True)
