"""Replays that were asked for in the pages."""

from django.db import models


class RunState(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Simulation(models.Model):
    requester = models.TextField()
    created_at = models.DateTimeField()
    proposal = models.TextField()  # as it was given
    present = models.JSONField()  # both policies as they were when it was asked for
    proposed = models.JSONField()
    since = models.DateTimeField(null=True)  # of history; null for a trace
    until = models.DateTimeField(null=True)
    trace_name = models.TextField(default="")
    trace = models.BinaryField(default=b"")  # dropped once there is a result
    node_shapes = models.JSONField(default=list)  # empty for the cluster's own nodes
    resume = models.BooleanField(default=False)

    state = models.TextField(choices=RunState, default=RunState.QUEUED)
    attempt = models.IntegerField(default=0)  # so that a run that was given up on cannot write
    moved_at = models.DateTimeField()  # when it was queued, or last heard from
    progress = models.FloatField(default=0)
    error = models.TextField(default="")  # while queued, that the broker did not take it
    result = models.JSONField(null=True)
