from quotas.models.audit import AuditEntry
from quotas.models.inventory import Capacity, Namespace, Node
from quotas.models.ledger import Charge, Ledger, Tally, Workload
from quotas.models.people import Token, User
from quotas.models.policy import GpuModel, PolicySettings, Pool, Price, Quota, Resource, Team
from quotas.models.sync import SyncState, SyncTarget

__all__ = [
    "AuditEntry",
    "Capacity",
    "Charge",
    "GpuModel",
    "Ledger",
    "Namespace",
    "Node",
    "PolicySettings",
    "Pool",
    "Price",
    "Quota",
    "Resource",
    "SyncState",
    "SyncTarget",
    "Tally",
    "Team",
    "Token",
    "User",
    "Workload",
]
