from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.db.models import Max, Min


def recover_history(apps: Any, schema_editor: object) -> None:
    """From the audit log. Where that has been pruned, charges still tell that a team of some name is gone."""
    history, audit, charge, team = (
        apps.get_model("quotas", name) for name in ("PolicyHistory", "AuditEntry", "Charge", "Team")
    )
    present = set(team.objects.values_list("name", flat=True))
    prices = [apps.get_model("quotas", name) for name in ("Price", "PoolPrice", "PriceCorrection")]
    entries = audit.objects.filter(section__in=["teams", "settings"], action__in=["create", "update", "delete"])
    closed_until = apps.get_model("quotas", "Span").objects.exclude(closed_at=None).aggregate(at=Max("until"))["at"]
    rows = []
    first: dict[str, Any] = {}
    for entry in entries.order_by("id").iterator():
        key = "parent" if entry.section == "teams" else "currency"
        before, after = (None if side is None else side.get(key) or "" for side in (entry.before, entry.after))
        if before == after:
            continue
        at = entry.at
        if key == "currency":
            # Until now every open month took the present currency, and an upgrade must change no figure.
            at = min(at, closed_until or at)
            if not closed_until or not any(table.objects.filter(since__lt=at).exists() for table in prices):
                before = after
        rows.append(history(entry_id=entry.id, at=at, team=entry.name, before=before, after=after))
        first.setdefault(entry.name, rows[-1])

    def last_use(charges: Any) -> dict[str, Any]:
        return dict(charges.exclude(team="").exclude(until=None).values_list("team").annotate(Max("until")))

    gone = {name: at for name, at in last_use(charge.objects).items() if name not in present and name not in first}
    log = audit.objects.aggregate(id=Min("id"), at=Min("at"))
    started = apps.get_model("quotas", "Capacity").objects.aggregate(at=Min("since"))["at"]
    if started and log["id"] not in (None, 1):
        # The portal saw these end before the log begins, and the log has their team's creation.
        seen = last_use(charge.objects.filter(until__gt=started, until__lt=log["at"]))
        gone |= {name: at for name, at in seen.items() if name in first and first[name].before is None}
    deletions = [history(at=at, team=name, before="", after=None) for name, at in gone.items()]
    history.objects.bulk_create(deletions + rows, batch_size=500)


class Migration(migrations.Migration):
    dependencies = [("quotas", "0011_last_known_facts")]

    operations = [
        migrations.CreateModel(
            name="PolicyHistory",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("team", models.TextField(blank=True)),
                ("before", models.TextField(null=True)),
                ("after", models.TextField(null=True)),
                (
                    "entry",
                    models.OneToOneField(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="quotas.auditentry",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="span",
            name="mixed_currencies",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.RunPython(recover_history, migrations.RunPython.noop),
    ]
