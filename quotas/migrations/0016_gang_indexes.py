from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0015_submissions")]

    operations = [
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("awaits_gang", True)),
                fields=["namespace", "gang", "created_at", "id"],
                name="workload_gang_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(
                    ("state", "waiting"),
                    models.Q(("refused_by_filter", True), ("refused_by_preempt", True), _connector="OR"),
                    models.Q(
                        models.Q(("awaits_gang", False), ("reserved_for", "")),
                        models.Q(("awaits_gang", True), models.Q(("gang_options", []), _negated=True)),
                        ("reserved_for", "kept"),
                        ("reserved_for", "preemption"),
                        _connector="OR",
                    ),
                ),
                fields=["state", "team"],
                name="workload_contending",
            ),
        ),
    ]
