import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0008_billing"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="muted_kinds",
            field=models.JSONField(blank=True, db_default=models.Value([], models.JSONField()), default=list),
        ),
        migrations.CreateModel(
            name="Notification",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField()),
                ("key", models.TextField()),
                ("team", models.TextField(blank=True)),
                ("requester", models.TextField(blank=True)),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("path", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(db_index=True)),
                ("routed", models.BooleanField(default=False)),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("routed", False)), fields=["id"], name="notification_unrouted")
                ],
                "constraints": [models.UniqueConstraint(fields=("kind", "key"), name="one_notification_per_key")],
            },
        ),
        migrations.CreateModel(
            name="Destination",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(unique=True)),
                ("address", models.TextField()),
                ("service", models.TextField()),
                (
                    "team",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="quotas.team",
                        to_field="name",
                    ),
                ),
                ("kinds", models.JSONField(default=list)),
                ("created_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "notification",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="quotas.notification"
                    ),
                ),
                (
                    "destination",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="quotas.destination",
                    ),
                ),
                ("login", models.TextField(blank=True)),
                (
                    "state",
                    models.TextField(
                        choices=[("pending", "Pending"), ("sent", "Sent"), ("failed", "Failed")], default="pending"
                    ),
                ),
                ("queued_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
                ("attempts", models.IntegerField(default=0)),
                ("tried_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
            options={
                "indexes": [models.Index(fields=["state", "due_at"], name="delivery_due")],
            },
        ),
        migrations.CreateModel(
            name="Outage",
            fields=[
                ("part", models.TextField(primary_key=True, serialize=False)),
                ("since", models.DateTimeField()),
                ("announced", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="IdleScan",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("read_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                ("pods", models.IntegerField(default=0)),
                ("measured_pods", models.IntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="IdleSpell",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uid", models.TextField()),
                ("team", models.TextField()),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("person", models.TextField()),
                ("model", models.TextField()),
                ("held", models.BigIntegerField()),
                ("idle", models.BigIntegerField(default=0)),
                ("devices", models.JSONField(default=dict)),
                ("since", models.DateTimeField()),
                ("seen_at", models.DateTimeField(db_index=True, null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("seconds", models.FloatField(default=0)),
                ("gpu_hours", models.FloatField(default=0)),
                ("cost", models.DecimalField(decimal_places=8, max_digits=20, null=True)),
                ("warned_at", models.DateTimeField(db_index=True, null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("uid",), name="one_open_idle_spell"
                    )
                ],
            },
        ),
    ]
