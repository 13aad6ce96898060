"""The watcher's copy of nodes and namespaces, and the worker's of DaemonSets."""

from django.db import models


class Node(models.Model):
    name = models.TextField(primary_key=True)
    labels = models.JSONField(default=dict)
    allocatable = models.JSONField(default=dict)  # extended resources only
    ready = models.BooleanField(default=True)
    taints = models.JSONField(default=list)
    owned_taints = models.JSONField(default=list)


class Namespace(models.Model):
    name = models.TextField(primary_key=True)
    labels = models.JSONField(default=dict)
    terminating = models.BooleanField(default=False)


class DaemonSet(models.Model):
    """Enough of one to tell whether a taint would lock it out."""

    namespace = models.TextField()
    name = models.TextField()
    node_terms = models.JSONField(default=list)
    tolerations = models.JSONField(default=list)


class Capacity(models.Model):
    """A node offered this much of a model for this time."""

    node = models.TextField()
    model = models.TextField()
    amount = models.BigIntegerField()
    since = models.DateTimeField()
    until = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["node", "model"], condition=models.Q(until=None), name="one_open_capacity")
        ]
