from quotas.models import billing, idle, notifications, simulations  # noqa: F401
from quotas.models.audit import AuditEntry
from quotas.models.inventory import Capacity, DaemonSet, DeviceClass, DeviceSlice, Namespace, Node
from quotas.models.ledger import BudgetBlock, Charge, Claim, Ledger, Tally, Workload
from quotas.models.load import Binding, MetricReading
from quotas.models.people import PasswordAttempt, Token, User
from quotas.models.policy import GpuModel, ManagedKeys, Membership, PolicySettings, Pool, Price, Quota, Resource, Team
from quotas.models.reclaim import Eviction, Reclaim
from quotas.models.requests import Grant, QuotaRequest
from quotas.models.sync import SyncState, SyncTarget

__all__ = [
    "AuditEntry",
    "Binding",
    "BudgetBlock",
    "Capacity",
    "Charge",
    "Claim",
    "DaemonSet",
    "DeviceClass",
    "DeviceSlice",
    "Eviction",
    "GpuModel",
    "Grant",
    "Ledger",
    "ManagedKeys",
    "Membership",
    "MetricReading",
    "Namespace",
    "Node",
    "PasswordAttempt",
    "PolicySettings",
    "Pool",
    "Price",
    "Quota",
    "QuotaRequest",
    "Reclaim",
    "Resource",
    "SyncState",
    "SyncTarget",
    "Tally",
    "Team",
    "Token",
    "User",
    "Workload",
]
