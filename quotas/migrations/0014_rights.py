from typing import Any

from django.db import migrations, models

from quotas.access.token_makers import find_makers


def link_tokens(apps: Any, schema_editor: Any) -> None:
    """Now, before the audit entries that tell the makers are pruned."""
    find_makers(apps.get_model("quotas", "Token").objects.all(), apps.get_model("quotas", "AuditEntry").objects.all())


class Migration(migrations.Migration):
    dependencies = [("quotas", "0013_policy_sources")]

    operations = [
        migrations.AddField(model_name="token", name="made_with", field=models.JSONField(null=True)),
        migrations.RunPython(link_tokens, migrations.RunPython.noop),
    ]
