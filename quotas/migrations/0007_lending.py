import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0006_gate"),
    ]

    operations = [
        migrations.CreateModel(
            name="BudgetBlock",
            fields=[
                ("team", models.TextField(primary_key=True, serialize=False)),
                ("reason", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Eviction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uid", models.TextField(db_index=True)),
                ("team", models.TextField()),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("size", models.BigIntegerField()),
                ("evicted_at", models.DateTimeField(db_index=True, null=True)),
                ("tried_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Reclaim",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField()),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("claimant", models.TextField(db_index=True)),
                ("places", models.JSONField(default=dict)),
                ("awaited", models.JSONField(default=list)),
                (
                    "stage",
                    models.TextField(
                        choices=[
                            ("observed", "Would evict"),
                            ("evicting", "Evicting"),
                            ("cleared", "Room made"),
                            ("done", "Done"),
                            ("cancelled", "Called off"),
                            ("failed", "Did not bind"),
                        ]
                    ),
                ),
                ("cause", models.TextField(default="")),
                ("started_at", models.DateTimeField(db_index=True)),
                ("evict_at", models.DateTimeField()),
                ("moved_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
            ],
        ),
        migrations.AddField(
            model_name="charge",
            name="estimated",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="charge",
            name="name",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="charge",
            name="pools",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="ledger",
            name="kept_nodes",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="tally",
            name="protected",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="workload",
            name="awaits_gang",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="gang",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="gang_options",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="workload",
            name="gang_size",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="gang_started_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="priority_class",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="protected",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="unschedulable",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("gang", ""), _negated=True), fields=["namespace", "gang"], name="workload_gang"
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("awaits_gang", True)), fields=["gang_size"], name="workload_awaits_gang"
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("gang_started_at__isnull", False)),
                fields=["gang_started_at"],
                name="workload_gang_start",
            ),
        ),
        migrations.AddField(
            model_name="eviction",
            name="reclaim",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="evictions", to="quotas.reclaim"
            ),
        ),
    ]
