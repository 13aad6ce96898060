from datetime import UTC, datetime
from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def record_cost_centers(apps: Any, schema_editor: object) -> None:
    """Their history was not kept, so those of today hold for all earlier use."""
    teams = {team.name: team for team in apps.get_model("quotas", "Team").objects.all()}
    for name, team in teams.items():
        while not team.cost_center and team.parent:
            team = teams[team.parent]
        if team.cost_center:
            apps.get_model("quotas", "CostCenter").objects.create(
                team=name, name=team.cost_center, since=datetime(1970, 1, 1, tzinfo=UTC)
            )


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0007_lending"),
    ]

    operations = [
        migrations.CreateModel(
            name="Carried",
            fields=[
                (
                    "charge",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="quotas.charge",
                    ),
                ),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="CostCenter",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField()),
                ("name", models.TextField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="PriceCorrection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pool", models.TextField(blank=True)),
                ("model", models.TextField()),
                ("per_hour", models.DecimalField(decimal_places=6, max_digits=13)),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("reason", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Span",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(db_index=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("currency", models.TextField(blank=True)),
                ("last_charge", models.BigIntegerField(null=True)),
                ("running", models.IntegerField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="team",
            name="budget_exempt",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="team",
            name="budgets",
            field=models.JSONField(db_default=models.Value([], models.JSONField()), default=list),
        ),
        migrations.CreateModel(
            name="PoolPrice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pool", models.TextField()),
                ("model", models.TextField()),
                ("per_hour", models.DecimalField(decimal_places=6, max_digits=13)),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("until", None)), fields=("pool", "model"), name="one_pool_price"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Line",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField()),
                ("cost_center", models.TextField()),
                ("namespace", models.TextField()),
                ("model", models.TextField()),
                ("price", models.DecimalField(decimal_places=6, max_digits=13, null=True)),
                ("amount_seconds", models.FloatField()),
                ("estimates", models.IntegerField()),
                (
                    "span",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lines", to="quotas.span"
                    ),
                ),
            ],
        ),
        migrations.RunPython(record_cost_centers, migrations.RunPython.noop),
    ]
