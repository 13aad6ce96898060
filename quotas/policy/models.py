"""The stored policy. Objects refer to each other by name, as in the document, and are validated as a whole."""

from django.db import models


class PolicyObject(models.Model):
    from_document = models.BooleanField(default=False)  # only these may be pruned

    class Meta:
        abstract = True


class NamedObject(PolicyObject):
    name = models.TextField(unique=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name


class PolicySettings(PolicyObject):
    """A section that holds one object: settings, guard or load. With no row, its defaults hold."""

    section = models.TextField(unique=True, default="settings")
    values = models.JSONField(default=dict)


class Resource(NamedObject):
    amount_per_unit = models.BigIntegerField()
    model_label = models.TextField(blank=True)


class GpuModel(NamedObject):
    products = models.JSONField(default=list)
    node_selector = models.JSONField(default=dict)


class Price(models.Model):
    """What an hour of one GPU cost from `since` on. Outlives its model."""

    model = models.TextField()
    per_hour = models.DecimalField(max_digits=13, decimal_places=6)
    since = models.DateTimeField()
    until = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["model"], condition=models.Q(until=None), name="one_open_price")]


class Team(NamedObject):
    parent = models.TextField(blank=True)
    mode = models.TextField(blank=True)
    cost_center = models.TextField(blank=True)
    namespaces = models.JSONField(default=list)
    namespace_selector = models.JSONField(default=dict)
    budgets = models.JSONField(default=list, db_default=models.Value([], models.JSONField()))
    budget_exempt = models.BooleanField(default=False, db_default=False)
    # Every key that has no column or table of its own, as the document spells it. Defaults are left out.
    other_keys = models.JSONField(default=dict, db_default=models.Value({}, models.JSONField()))
    spare_guarantee = models.JSONField(null=True)  # see `editing.spare_guarantees`


class Quota(models.Model):
    team = models.ForeignKey(Team, models.CASCADE, to_field="name", related_name="quotas")
    model = models.TextField()
    guaranteed = models.BigIntegerField(null=True)
    limit = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["team", "model"], name="one_quota_per_model"),
            models.CheckConstraint(
                condition=models.Q(guaranteed__lte=models.F("limit")), name="guarantee_within_limit"
            ),
        ]


class Membership(models.Model):
    """Keyed by login or group, so it can be written before the person has ever signed in."""

    team = models.ForeignKey(Team, models.CASCADE, to_field="name", related_name="members")
    user = models.TextField(blank=True)
    group = models.TextField(blank=True)
    role = models.TextField()

    class Meta:
        ordering = ["id"]


class ManagedKeys(models.Model):
    """The keys of one object that a document applied with --managed has set. See `sources.KeyOwnership`."""

    section = models.TextField()
    name = models.TextField(blank=True)
    source = models.TextField()
    keys = models.JSONField()
    shared = models.JSONField(default=list, db_default=[])
    dropped = models.JSONField(default=list, db_default=[])
    prunes = models.BooleanField(default=False, db_default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["section", "name", "source"], name="one_claim_per_source")]


class Pool(NamedObject):
    node_selector = models.JSONField(default=dict)
    teams = models.JSONField(null=True)  # null: every team
    taints = models.JSONField(default=list)
