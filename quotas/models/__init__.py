"""Django finds the tables here. They all have one app label, wherever they are defined."""

import quotas.audit.models
import quotas.models.billing
import quotas.models.idle
import quotas.models.inventory
import quotas.models.ledger
import quotas.models.load
import quotas.models.notifications
import quotas.models.people
import quotas.models.reclaim
import quotas.models.requests
import quotas.models.simulations
import quotas.models.submissions
import quotas.models.sync
import quotas.policy.models

__all__ = ["quotas"]
