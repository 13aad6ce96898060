from quotas.models.audit import AuditEntry
from quotas.models.billing import Carried, CostCenter, Line, PoolPrice, PriceCorrection, Span
from quotas.models.idle import IdleScan, IdleSpell
from quotas.models.inventory import Capacity, DaemonSet, DeviceClass, DeviceSlice, Namespace, Node
from quotas.models.ledger import BudgetBlock, Charge, Claim, Ledger, Tally, Workload
from quotas.models.load import Binding, MetricReading
from quotas.models.notifications import Delivery, Destination, Notification, Outage
from quotas.models.people import PasswordAttempt, Token, User
from quotas.models.policy import GpuModel, ManagedKeys, Membership, PolicySettings, Pool, Price, Quota, Resource, Team
from quotas.models.reclaim import Eviction, Reclaim
from quotas.models.requests import Grant, QuotaRequest
from quotas.models.simulations import Simulation
from quotas.models.submissions import Submission
from quotas.models.sync import SyncState, SyncTarget

__all__ = [
    "AuditEntry",
    "Binding",
    "BudgetBlock",
    "Capacity",
    "Carried",
    "Charge",
    "Claim",
    "CostCenter",
    "DaemonSet",
    "Delivery",
    "Destination",
    "DeviceClass",
    "DeviceSlice",
    "Eviction",
    "GpuModel",
    "Grant",
    "IdleScan",
    "IdleSpell",
    "Ledger",
    "Line",
    "ManagedKeys",
    "Membership",
    "MetricReading",
    "Namespace",
    "Node",
    "Notification",
    "Outage",
    "PasswordAttempt",
    "PolicySettings",
    "Pool",
    "PoolPrice",
    "Price",
    "PriceCorrection",
    "Quota",
    "QuotaRequest",
    "Reclaim",
    "Resource",
    "Simulation",
    "Span",
    "Submission",
    "SyncState",
    "SyncTarget",
    "Tally",
    "Team",
    "Token",
    "User",
    "Workload",
]
