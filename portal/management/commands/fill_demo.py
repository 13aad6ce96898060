from django.core.management.base import BaseCommand, CommandError

from quotas.sandbox.demo import history
from quotas.sandbox.errors import SandboxError


class Command(BaseCommand):
    help = "Store the made-up past of `gpuquota demo`, which calls this on its own portal."

    def handle(self, *args: object, **options: object) -> None:
        try:
            history.fill()
        except SandboxError as error:
            raise CommandError(error) from error
