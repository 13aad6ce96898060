"""Django finds the tables here. They all have one app label, wherever they are defined."""

import quotas.access.models
import quotas.audit.models
import quotas.billing.models
import quotas.budgets.models
import quotas.grants.models
import quotas.history.models
import quotas.idle.models
import quotas.ledger.models.inventory
import quotas.ledger.models.load
import quotas.ledger.models.reclaim
import quotas.ledger.models.sync
import quotas.ledger.models.workloads
import quotas.notifications.models
import quotas.policy.models
import quotas.replay.models
import quotas.submissions.models

__all__ = ["quotas"]
