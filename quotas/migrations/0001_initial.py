import django.contrib.auth.models
import django.contrib.auth.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("actor", models.TextField()),
                (
                    "door",
                    models.TextField(
                        choices=[
                            ("command", "Command"),
                            ("api", "Api"),
                            ("page", "Page"),
                            ("sign-in", "Sign In"),
                            ("clock", "Clock"),
                        ]
                    ),
                ),
                ("action", models.TextField()),
                ("section", models.TextField()),
                ("name", models.TextField()),
                ("team", models.TextField(blank=True, db_index=True)),
                ("before", models.JSONField(null=True)),
                ("after", models.JSONField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="DaemonSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("node_terms", models.JSONField(default=list)),
                ("tolerations", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="GpuModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("from_document", models.BooleanField(default=False)),
                ("name", models.TextField(unique=True)),
                ("products", models.JSONField(default=list)),
                ("node_selector", models.JSONField(default=dict)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Namespace",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("labels", models.JSONField(default=dict)),
                ("terminating", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("labels", models.JSONField(default=dict)),
                ("allocatable", models.JSONField(default=dict)),
                ("ready", models.BooleanField(default=True)),
                ("taints", models.JSONField(default=list)),
                ("owned_taints", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="PolicySettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("from_document", models.BooleanField(default=False)),
                ("values", models.JSONField(default=dict)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Pool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("from_document", models.BooleanField(default=False)),
                ("name", models.TextField(unique=True)),
                ("node_selector", models.JSONField(default=dict)),
                ("teams", models.JSONField(null=True)),
                ("taints", models.JSONField(default=list)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="QuotaRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField(db_index=True)),
                ("model", models.TextField()),
                ("amount", models.BigIntegerField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("reason", models.TextField()),
                ("requester", models.TextField()),
                ("created_at", models.DateTimeField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("declined", "Declined"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="pending",
                    ),
                ),
                ("decider", models.TextField(blank=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("note", models.TextField(blank=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Resource",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("from_document", models.BooleanField(default=False)),
                ("name", models.TextField(unique=True)),
                ("amount_per_unit", models.BigIntegerField()),
                ("model_label", models.TextField(blank=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="SyncState",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("stamp", models.TextField(default="")),
                ("synced_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
                ("paused", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Team",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("from_document", models.BooleanField(default=False)),
                ("name", models.TextField(unique=True)),
                ("parent", models.TextField(blank=True)),
                ("mode", models.TextField(blank=True)),
                ("cost_center", models.TextField(blank=True)),
                ("namespaces", models.JSONField(default=list)),
                ("namespace_selector", models.JSONField(default=dict)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                (
                    "is_superuser",
                    models.BooleanField(
                        default=False,
                        help_text="Designates that this user has all permissions without explicitly assigning them.",
                        verbose_name="superuser status",
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        error_messages={"unique": "A user with that username already exists."},
                        help_text="Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.",
                        max_length=150,
                        unique=True,
                        validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
                        verbose_name="username",
                    ),
                ),
                ("first_name", models.CharField(blank=True, max_length=150, verbose_name="first name")),
                ("last_name", models.CharField(blank=True, max_length=150, verbose_name="last name")),
                ("email", models.EmailField(blank=True, max_length=254, verbose_name="email address")),
                (
                    "is_staff",
                    models.BooleanField(
                        default=False,
                        help_text="Designates whether the user can log into this admin site.",
                        verbose_name="staff status",
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True,
                        help_text="Designates whether this user should be treated as active. Unselect this instead of deleting accounts.",
                        verbose_name="active",
                    ),
                ),
                ("date_joined", models.DateTimeField(default=django.utils.timezone.now, verbose_name="date joined")),
                (
                    "role",
                    models.TextField(blank=True, choices=[("", "None"), ("auditor", "Auditor"), ("admin", "Admin")]),
                ),
                ("provider_groups", models.JSONField(blank=True, default=list)),
                ("provider_seen_at", models.DateTimeField(blank=True, null=True)),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="The groups this user belongs to. A user will get all permissions granted to each of their groups.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.group",
                        verbose_name="groups",
                    ),
                ),
                (
                    "user_permissions",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Specific permissions for this user.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.permission",
                        verbose_name="user permissions",
                    ),
                ),
            ],
            options={
                "verbose_name": "user",
                "verbose_name_plural": "users",
                "abstract": False,
            },
            managers=[
                ("objects", django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name="Capacity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("node", models.TextField()),
                ("model", models.TextField()),
                ("amount", models.BigIntegerField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("until", None)), fields=("node", "model"), name="one_open_capacity"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Charge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uid", models.TextField()),
                ("team", models.TextField()),
                ("namespace", models.TextField()),
                ("node", models.TextField()),
                ("model", models.TextField()),
                ("amount", models.BigIntegerField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["until"], name="charge_until")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("until", None)), fields=("uid", "model"), name="one_open_charge"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Ledger",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("revision", models.BigIntegerField(default=0)),
                ("policy_stamp", models.TextField(default="")),
                ("inventory_stamp", models.TextField(default="")),
                ("listed_resources", models.JSONField(default=list)),
                ("next_grant_date", models.DateTimeField(null=True)),
                ("watcher", models.TextField(default="")),
                ("lease_until", models.DateTimeField(null=True)),
                ("watched_at", models.DateTimeField(null=True)),
                ("watch_error", models.TextField(default="")),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_ledger")],
            },
        ),
        migrations.CreateModel(
            name="ManagedKeys",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("section", models.TextField()),
                ("name", models.TextField(blank=True)),
                ("source", models.TextField()),
                ("keys", models.JSONField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("section", "name", "source"), name="one_claim_per_source")
                ],
            },
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model", models.TextField()),
                ("per_hour", models.DecimalField(decimal_places=6, max_digits=13)),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("until", None)), fields=("model",), name="one_open_price"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField(db_index=True)),
                ("model", models.TextField()),
                ("amount", models.BigIntegerField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("active", models.BooleanField(db_index=True, default=False)),
                (
                    "request",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="grant", to="quotas.quotarequest"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="SyncTarget",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField()),
                ("namespace", models.TextField(blank=True)),
                ("name", models.TextField()),
                ("desired", models.TextField()),
                ("applied", models.TextField(blank=True)),
                ("applied_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("kind", "namespace", "name"), name="one_sync_target")],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField()),
                ("model", models.TextField()),
                ("running", models.BigIntegerField(default=0)),
                ("held", models.BigIntegerField(default=0)),
                ("reserved", models.BigIntegerField(default=0)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("team", "model"), name="one_tally")],
            },
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("user", models.TextField(blank=True)),
                ("group", models.TextField(blank=True)),
                ("role", models.TextField()),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="members",
                        to="quotas.team",
                        to_field="name",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team", models.TextField(blank=True)),
                ("name", models.TextField()),
                ("digest", models.TextField(unique=True)),
                ("hint", models.TextField()),
                ("read_only", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                ("used_at", models.DateTimeField(null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tokens", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Workload",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uid", models.TextField(unique=True)),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("requests", models.JSONField()),
                ("size", models.BigIntegerField(default=0)),
                ("priority", models.IntegerField(default=0)),
                ("owner_kind", models.TextField(default="")),
                ("owner_name", models.TextField(default="")),
                ("revision", models.TextField(default="")),
                ("person", models.TextField(default="")),
                ("scheduler", models.TextField(default="")),
                ("node_terms", models.JSONField(default=list)),
                ("binds_slowly", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField()),
                ("first_seen_at", models.DateTimeField()),
                ("team", models.TextField(default="")),
                (
                    "state",
                    models.TextField(
                        choices=[("waiting", "Waiting"), ("held", "Held"), ("running", "Running"), ("ended", "Ended")],
                        default="waiting",
                    ),
                ),
                ("amounts", models.JSONField(default=dict)),
                ("node", models.TextField(default="")),
                ("held_at", models.DateTimeField(null=True)),
                ("renewed_at", models.DateTimeField(null=True)),
                ("renewals", models.IntegerField(default=0)),
                ("bound_at", models.DateTimeField(null=True)),
                ("deadline", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("bypassed", models.BooleanField(default=False)),
                ("would_refuse", models.TextField(default="")),
                ("message", models.TextField(default="")),
                ("refusal_code", models.TextField(default="")),
                ("refusal", models.TextField(default="")),
                ("refused_at", models.DateTimeField(null=True)),
                ("refused_by_filter", models.BooleanField(default=False)),
                ("refused_by_preempt", models.BooleanField(default=False)),
                ("options", models.JSONField(default=list)),
                ("sampled", models.BooleanField(default=False)),
                ("missed_turns", models.IntegerField(default=0)),
                ("queued_at", models.DateTimeField()),
                ("demoted", models.BooleanField(default=False)),
                ("reserved_for", models.TextField(default="")),
                ("reserved", models.JSONField(default=dict)),
                ("reserved_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("victims", models.JSONField(default=list)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["state", "team"], name="workload_state_team"),
                    models.Index(fields=["namespace", "name"], name="workload_name"),
                    models.Index(fields=["namespace", "owner_kind", "owner_name"], name="workload_owner"),
                    models.Index(fields=["reserved_for"], name="workload_reserved_for"),
                    models.Index(fields=["node"], name="workload_node"),
                    models.Index(fields=["bound_at"], name="workload_bound_at"),
                    models.Index(fields=["state", "deadline"], name="workload_deadline"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model", models.TextField()),
                ("guaranteed", models.BigIntegerField(null=True)),
                ("limit", models.BigIntegerField(null=True)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="quotas",
                        to="quotas.team",
                        to_field="name",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "constraints": [
                    models.UniqueConstraint(fields=("team", "model"), name="one_quota_per_model"),
                    models.CheckConstraint(
                        condition=models.Q(("guaranteed__lte", models.F("limit"))), name="guarantee_within_limit"
                    ),
                ],
            },
        ),
    ]
