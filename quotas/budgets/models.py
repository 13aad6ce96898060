from django.db import models


class BudgetBlock(models.Model):
    """A team whose new pods a budget stops."""

    team = models.TextField(primary_key=True)
    reason = models.TextField()
