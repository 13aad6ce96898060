"""Is the portal deciding, watching and syncing?"""

from dataclasses import dataclass
from datetime import datetime

from quotas.ledger.models.sync import SyncState, SyncTarget
from quotas.ledger.state import read_ledger

STALE_SECONDS = 60


@dataclass(frozen=True)
class Health:
    listed: bool
    watch_age_seconds: float | None
    watch_error: str
    sync_age_seconds: float | None
    sync_error: str
    failing_targets: int

    @property
    def watch_is_stale(self) -> bool:
        return self.watch_age_seconds is None or self.watch_age_seconds > STALE_SECONDS

    @property
    def sync_is_stale(self) -> bool:
        return self.sync_age_seconds is None or self.sync_age_seconds > STALE_SECONDS

    @property
    def degraded(self) -> bool:
        errors = self.watch_error or self.sync_error or self.failing_targets
        return bool(errors) or not self.listed or self.watch_is_stale or self.sync_is_stale


def read_health() -> Health:
    ledger, sync = read_ledger(), SyncState.objects.get()

    def age(moment: datetime | None) -> float | None:
        return None if moment is None else round(max(0, (ledger.now - moment).total_seconds()), 1)

    return Health(
        listed=bool(ledger.listed_resources),
        watch_age_seconds=age(ledger.watched_at),
        watch_error=ledger.watch_error,
        sync_age_seconds=age(sync.synced_at),
        sync_error=sync.error,
        failing_targets=SyncTarget.objects.exclude(error="").count(),
    )
