from django.db import models


class BudgetBlock(models.Model):
    """A team whose new pods a budget stops."""

    team = models.TextField(primary_key=True)
    reason = models.TextField()
    enforced = models.BooleanField(default=False, db_default=False)  # not in observe mode, so the team has been told


class BudgetMark(models.Model):
    """A warning's percentage that a budget stands at or above, and that its team has been told of."""

    key = models.TextField(primary_key=True)
