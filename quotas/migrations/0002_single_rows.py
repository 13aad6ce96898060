from django.apps.registry import Apps
from django.db import migrations


def create_single_rows(apps: Apps, _: object) -> None:
    apps.get_model("quotas", "Ledger").objects.create(id=1)
    apps.get_model("quotas", "SyncState").objects.create(id=1)


class Migration(migrations.Migration):
    dependencies = [("quotas", "0001_initial")]

    operations = [migrations.RunPython(create_single_rows, migrations.RunPython.noop)]
