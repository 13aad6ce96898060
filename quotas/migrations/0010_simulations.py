from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0009_notifications")]

    operations = [
        migrations.CreateModel(
            name="Simulation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("requester", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("proposal", models.TextField()),
                ("present", models.JSONField()),
                ("proposed", models.JSONField()),
                ("since", models.DateTimeField(null=True)),
                ("until", models.DateTimeField(null=True)),
                ("trace_name", models.TextField(default="")),
                ("trace", models.BinaryField(default=b"")),
                ("node_shapes", models.JSONField(default=list)),
                ("resume", models.BooleanField(default=False)),
                (
                    "state",
                    models.TextField(
                        choices=[("queued", "Queued"), ("running", "Running"), ("done", "Done"), ("failed", "Failed")],
                        default="queued",
                    ),
                ),
                ("attempt", models.IntegerField(default=0)),
                ("moved_at", models.DateTimeField()),
                ("progress", models.FloatField(default=0)),
                ("error", models.TextField(default="")),
                ("result", models.JSONField(null=True)),
            ],
        ),
    ]
