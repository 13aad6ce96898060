from typing import Any

from django.db import migrations, models


def find_creators(apps: Any, schema_editor: object) -> None:
    """A source created an object if the audit log has the creation and the source's claims at the same moment."""
    claims, audit = (apps.get_model("quotas", name).objects for name in ("ManagedKeys", "AuditEntry"))
    applied = set(audit.filter(section="document", action="manage").values_list("name", "at"))
    creations = audit.filter(action="create", section__in=claims.values("section")).order_by("id")
    created = {(section, name): at for section, name, at in creations.values_list("section", "name", "at")}
    rows = list(claims.exclude(name=""))
    for row in rows:
        row.prunes = (row.source, created.get((row.section, row.name))) in applied
    claims.bulk_update(rows, ["prunes"], batch_size=500)


class Migration(migrations.Migration):
    dependencies = [("quotas", "0012_team_history")]

    operations = [
        migrations.AddField("managedkeys", "shared", models.JSONField(default=list, db_default=[])),
        migrations.AddField("managedkeys", "dropped", models.JSONField(default=list, db_default=[])),
        migrations.AddField("team", "spare_guarantee", models.JSONField(null=True)),
        migrations.AddField("managedkeys", "prunes", models.BooleanField(default=False, db_default=False)),
        migrations.RunPython(find_creators, migrations.RunPython.noop),
    ]
