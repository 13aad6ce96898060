from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def keep_given_warnings(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """So that an upgrade repeats none. The first review drops those that no longer stand."""
    alias, mark = schema_editor.connection.alias, apps.get_model("quotas", "BudgetMark")
    given = apps.get_model("quotas", "Notification").objects.using(alias).filter(kind="budget")
    mark.objects.using(alias).bulk_create([mark(key=key) for key in given.values_list("key", flat=True)], 500)


class Migration(migrations.Migration):
    dependencies = [("quotas", "0019_audit_reasons")]

    operations = [
        migrations.CreateModel(
            name="BudgetMark", fields=[("key", models.TextField(primary_key=True, serialize=False))]
        ),
        migrations.AddField(
            model_name="budgetblock", name="enforced", field=models.BooleanField(db_default=False, default=False)
        ),
        migrations.AddField(
            model_name="notification",
            name="other_teams",
            field=models.JSONField(db_default=models.Value([], models.JSONField()), default=list),
        ),
        migrations.AddField(model_name="notification", name="sent_at", field=models.DateTimeField(null=True)),
        migrations.RunPython(keep_given_warnings, migrations.RunPython.noop),
    ]
