from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0010_simulations")]

    operations = [
        migrations.AddField("workload", "missing", models.JSONField(db_default={}, default=dict)),
        migrations.AddField("workload", "controller", models.JSONField(db_default=[], default=list)),
        migrations.AddField("workload", "kinds_above", models.JSONField(db_default=[], default=list)),
        migrations.AddField("workload", "owners_unread", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("node", "capacity", models.JSONField(db_default={}, default=dict)),
        migrations.AddIndex(
            "workload",
            models.Index(condition=models.Q(("owners_unread", True)), fields=["state"], name="workload_owners_unread"),
        ),
        migrations.CreateModel(
            name="Scheduler",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("called_at", models.DateTimeField()),
                ("listed", models.JSONField(default=list)),
                ("shown", models.JSONField(default=list)),
                ("screened_at", models.DateTimeField(null=True)),
                ("is_dedicated", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="MissingFacts",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField(choices=[("node", "Node"), ("namespace", "Namespace")])),
                ("name", models.TextField()),
                ("labels", models.JSONField()),
                ("units", models.JSONField()),
                ("since", models.DateTimeField()),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("kind", "name"), name="one_row_of_missing_facts")]
            },
        ),
    ]
