from django.core.management.base import BaseCommand

from quotas.ledger.models.workloads import Ledger


class Command(BaseCommand):
    help = "Make GPU pods wait until the watcher has listed the cluster: a backup lacks the pods bound since."

    def handle(self, *args: object, **options: object) -> None:
        Ledger.objects.update(listed_resources=[], watcher="", lease_until=None, watched_at=None)
        self.stdout.write("GPU pods will wait until the watcher has listed the cluster. Start the portal.")
