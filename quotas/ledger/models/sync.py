"""What the portal has written to the cluster, and how that went."""

from django.db import models


class SyncState(models.Model):
    """A single row."""

    stamp = models.TextField(default="")  # of the policy and inventory that the last clean pass wrote
    synced_at = models.DateTimeField(null=True)  # the last pass that reached the cluster
    error = models.TextField(default="")
    paused = models.BooleanField(default=False)  # from `uninstall` until a worker starts


class SyncTarget(models.Model):
    kind = models.TextField()
    namespace = models.TextField(blank=True)
    name = models.TextField()
    desired = models.TextField()  # a digest of the content or, for a node, its taints
    applied = models.TextField(blank=True)
    applied_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "namespace", "name"], name="one_sync_target")]

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"
