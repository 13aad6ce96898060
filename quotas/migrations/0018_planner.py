from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0017_team_other_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="Residents",
            fields=[
                ("node", models.TextField(primary_key=True, serialize=False)),
                ("takes", models.JSONField()),
                ("changed", models.BigIntegerField(db_index=True)),
            ],
        ),
        migrations.RemoveIndex(
            model_name="workload",
            name="workload_contending",
        ),
        migrations.AddField(
            model_name="ledger",
            name="room_is_planned",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="ledger",
            name="taints_stamp",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="node",
            name="max_pods",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="reclaim",
            name="by_priority",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="reclaim",
            name="vetted_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="apart",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="doomed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="evicts_again_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="job_read",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="leads_gang",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="max_run_seconds",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="never_preempts",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="planned_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="planned_node",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="prefer_same",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="ready_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="resting_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="same",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="workload",
            name="spared_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="workload",
            name="tolerations",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(
                    ("job_read", False), ("owner_kind", "Job"), models.Q(("state", "ended"), _negated=True)
                ),
                fields=["id"],
                name="workload_job_unread",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(
                    ("leads_gang", True),
                    models.Q(
                        ("awaits_gang", False),
                        ("state__in", ["waiting", "held"]),
                        models.Q(
                            ("refused_by_filter", True),
                            ("refused_by_preempt", True),
                            ("unschedulable", True),
                            _connector="OR",
                        ),
                        models.Q(("reserved_for__in", ["turn", "promised"]), _negated=True),
                    ),
                    _connector="OR",
                ),
                fields=["state"],
                name="workload_to_plan",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("planned_node", ""), _negated=True), fields=["state"], name="workload_planned"
            ),
        ),
    ]
