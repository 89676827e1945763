import datetime

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="AlertGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=32)),
                ("topic", models.CharField(max_length=63)),
                ("due_at", models.FloatField()),
                ("closed_at", models.FloatField(db_index=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Api",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("slug", models.CharField(max_length=63, unique=True)),
                ("base_url", models.CharField(max_length=500)),
                ("provider_name", models.CharField(default="generic", max_length=40)),
                ("plan", models.CharField(blank=True, max_length=40)),
                ("proxied", models.BooleanField(default=True)),
                ("archived", models.BooleanField(default=False)),
                ("first_call_at", models.FloatField(null=True)),
                ("last_call_at", models.FloatField(null=True)),
                ("unwatched_from", models.FloatField(null=True)),
                ("unwatched_to", models.FloatField(null=True)),
                ("revision", models.BigIntegerField(default=0)),
                ("incident_revision", models.BigIntegerField(default=0)),
                ("history_stamp", models.BigIntegerField(default=0)),
            ],
            options={
                "ordering": ["slug"],
            },
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.FloatField()),
                ("who", models.TextField()),
                ("action", models.CharField(max_length=10)),
                ("thing", models.TextField()),
                ("fields", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Channel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=60, unique=True)),
                (
                    "type",
                    models.CharField(
                        choices=[
                            ("slack", "Slack"),
                            ("email", "E-mail"),
                            ("webhook", "Webhook"),
                            ("pagerduty", "PagerDuty"),
                            ("apprise", "Other service"),
                        ],
                        max_length=12,
                    ),
                ),
                ("url", models.TextField(blank=True)),
                ("secret", models.TextField(blank=True)),
                ("host", models.CharField(blank=True, max_length=253)),
                ("port", models.IntegerField(null=True)),
                (
                    "security",
                    models.CharField(
                        choices=[("starttls", "STARTTLS"), ("tls", "TLS"), ("none", "None")],
                        default="starttls",
                        max_length=10,
                    ),
                ),
                ("username", models.CharField(blank=True, max_length=254)),
                ("sender", models.CharField(blank=True, max_length=254)),
                ("recipients", models.JSONField(default=list)),
                ("apis", models.JSONField(default=list)),
                ("critical_only", models.BooleanField(default=False)),
                ("failing_since", models.FloatField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.BinaryField()),
                ("secret_key_mark", models.CharField(blank=True, max_length=16)),
                ("public_url", models.CharField(blank=True, max_length=300)),
            ],
        ),
        migrations.CreateModel(
            name="InvalidBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.FloatField()),
                ("reason", models.TextField()),
                ("encoded", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=60, unique=True)),
                ("hash", models.CharField(max_length=64, unique=True)),
                ("reads", models.BooleanField(default=False)),
                ("collects", models.BooleanField(default=False)),
                ("created_at", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="Machine",
            fields=[
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("seen_at", models.FloatField()),
                ("skew_s", models.IntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Sender",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("number", models.BigIntegerField()),
                ("missing", models.JSONField(default=list)),
                ("seen_at", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="SignOn",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("issuer", models.CharField(max_length=300)),
                ("client_id", models.CharField(max_length=300)),
                ("client_secret", models.TextField()),
                ("allowed", models.JSONField()),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("viewer", "Viewer"),
                            ("responder", "Responder"),
                            ("admin", "Admin"),
                        ],
                        max_length=10,
                    ),
                ),
            ],
            options={
                "verbose_name": "single sign-on",
            },
        ),
        migrations.CreateModel(
            name="UnwatchedHost",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("origin", models.CharField(max_length=300, unique=True)),
                ("client", models.CharField(max_length=64)),
                ("calls", models.BigIntegerField(default=0)),
                ("seen_at", models.FloatField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "rule",
                    models.CharField(
                        choices=[
                            ("refused", "Being refused"),
                            ("used_up", "Used up"),
                            ("forecast", "Forecast to run out"),
                            ("near", "Near the limit"),
                            ("lowered", "Limit lowered"),
                            ("errors", "Jump in errors"),
                            ("silent", "Collector silent"),
                            ("poll", "Poll failing"),
                            ("unrecorded", "Calls not recorded"),
                        ],
                        max_length=12,
                    ),
                ),
                ("subject", models.TextField()),
                ("quota", models.TextField(blank=True)),
                ("quota_title", models.TextField(blank=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("firing", "Firing"),
                            ("resolved", "Resolved"),
                        ],
                        db_index=True,
                        max_length=8,
                    ),
                ),
                ("critical", models.BooleanField(default=False)),
                ("no_data", models.BooleanField(default=False)),
                ("title", models.TextField()),
                ("detail", models.TextField()),
                ("path", models.TextField()),
                ("incident_id", models.BigIntegerField(null=True)),
                ("resets_at", models.FloatField(null=True)),
                ("ending", models.TextField(blank=True)),
                ("started_at", models.FloatField()),
                ("fired_at", models.FloatField(null=True)),
                ("clear_since", models.FloatField(null=True)),
                ("resolved_at", models.FloatField(null=True)),
                (
                    "group",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="alerts",
                        to="dashboard.alertgroup",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("label", models.CharField(blank=True, max_length=100)),
                ("first_at", models.FloatField()),
                ("last_at", models.FloatField()),
                ("shared", models.BooleanField(default=False)),
                (
                    "belongs_to",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Client",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("label", models.CharField(blank=True, max_length=100)),
                ("first_at", models.FloatField()),
                ("last_at", models.FloatField()),
                ("named", models.BooleanField(default=True)),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "belongs_to",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Coverage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("sender", models.CharField(max_length=200)),
                ("start", models.FloatField()),
                ("end", models.FloatField()),
                ("dropped", models.BigIntegerField(default=0)),
                ("dropped_at", models.FloatField(null=True)),
                ("in_flight", models.IntegerField(default=0)),
                ("ended", models.BooleanField(default=False)),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DeclaredLimit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("quota", models.CharField(max_length=60)),
                ("size", models.BigIntegerField()),
                ("window_s", models.IntegerField()),
                ("endpoints", models.CharField(default="*", max_length=300)),
                ("per_endpoint", models.BooleanField(default=False)),
                ("per_account", models.BooleanField(default=True)),
                ("sliding", models.BooleanField(default=False)),
                ("zone", models.CharField(default="UTC", max_length=60)),
                ("reset_time", models.TimeField(default=datetime.time(0, 0))),
                ("reset_day", models.SmallIntegerField(default=1)),
                (
                    "api",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="declared_limits",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event", models.CharField(max_length=8)),
                ("message", models.JSONField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("sent", "Sent"),
                            ("failed", "Failed"),
                            ("dropped", "Dropped"),
                        ],
                        db_index=True,
                        default="waiting",
                        max_length=8,
                    ),
                ),
                ("attempts", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("created_at", models.FloatField()),
                ("next_at", models.FloatField()),
                ("sent_at", models.FloatField(null=True)),
                (
                    "channel",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="dashboard.channel",
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="dashboard.alertgroup",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("label", models.CharField(blank=True, max_length=100)),
                ("first_at", models.FloatField()),
                ("last_at", models.FloatField()),
                ("inferred", models.BooleanField(default=False)),
                ("found", models.BooleanField(default=True)),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "belongs_to",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="FailedCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("started_at", models.FloatField()),
                ("status", models.SmallIntegerField(null=True)),
                ("expires_at", models.BigIntegerField(db_index=True)),
                ("kind", models.CharField(blank=True, max_length=12)),
                ("wait_s", models.FloatField(null=True)),
                ("code", models.TextField()),
                ("message", models.TextField()),
                ("headers", models.JSONField()),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FailureCount",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "kind",
                        "grain",
                        "at",
                        "endpoint",
                        "client",
                        "account",
                        "status",
                        "code",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("kind", models.CharField(blank=True, max_length=12)),
                ("grain", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("status", models.SmallIntegerField()),
                ("code", models.TextField()),
                ("calls", models.BigIntegerField()),
                ("message", models.TextField()),
                ("expires_at", models.BigIntegerField(db_index=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("issuer", models.CharField(max_length=300)),
                ("subject", models.CharField(max_length=255)),
                ("address", models.CharField(max_length=254)),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identity",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=12)),
                ("quota", models.TextField(default="")),
                ("title", models.TextField()),
                ("started_at", models.FloatField()),
                ("last_refused_at", models.FloatField()),
                ("ended_at", models.FloatField(null=True)),
                ("recovered", models.BooleanField(default=False)),
                ("lifts_at", models.FloatField(null=True)),
                ("refusals", models.BigIntegerField(default=0)),
                ("imported", models.BooleanField(default=False)),
                ("acknowledged_by", models.CharField(blank=True, max_length=150)),
                ("acknowledged_at", models.FloatField(null=True)),
                ("holds_until", models.FloatField(default=0)),
                ("evidence", models.JSONField(null=True)),
                ("evidence_at", models.FloatField(null=True)),
                ("evidence_stale", models.BooleanField(default=True)),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="incidents",
                        to="dashboard.api",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.incident",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="IncidentNote",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("author", models.CharField(max_length=150)),
                ("at", models.FloatField()),
                ("text", models.TextField()),
                (
                    "incident",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="dashboard.incident",
                    ),
                ),
            ],
            options={
                "ordering": ["at", "pk"],
            },
        ),
        migrations.CreateModel(
            name="LastRefusal",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "account",
                        "endpoint",
                        "kind",
                        "quota",
                        "quota_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("kind", models.CharField(max_length=12)),
                ("quota", models.TextField()),
                ("quota_id", models.BigIntegerField()),
                ("at", models.FloatField()),
                ("until", models.FloatField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MinuteTotal",
            fields=[
                ("calls", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api", "at", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("at", models.BigIntegerField()),
                ("recorded_at", models.BigIntegerField()),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Poll",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=40)),
                ("kind", models.CharField(max_length=40)),
                ("options", models.JSONField(default=dict)),
                ("credential", models.TextField(blank=True)),
                ("origin", models.CharField(max_length=500)),
                ("every_s", models.FloatField(null=True)),
                ("revision", models.IntegerField(default=0)),
                ("next_at", models.FloatField(null=True)),
                ("held_until", models.FloatField(default=0)),
                ("asked_at", models.FloatField(null=True)),
                ("failures", models.IntegerField(default=0)),
                ("failing_since", models.FloatField(null=True)),
                ("problem", models.TextField(blank=True)),
                ("charges", models.JSONField(null=True)),
                ("readings", models.JSONField(default=list)),
                ("usage", models.JSONField(null=True)),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="polls",
                        to="dashboard.api",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("quota", models.TextField()),
                ("scope", models.TextField(default="")),
                ("route", models.TextField(default="")),
                ("counted", models.BooleanField(default=False)),
                ("per_endpoint", models.BooleanField(null=True)),
                ("first_at", models.FloatField()),
                ("last_at", models.FloatField()),
                ("read_at", models.FloatField(null=True)),
                ("asked_at", models.FloatField(null=True)),
                ("limit", models.FloatField(null=True)),
                ("remaining", models.FloatField(null=True)),
                ("reset_at", models.FloatField(null=True)),
                ("window_s", models.FloatField(null=True)),
                ("refill_per_s", models.FloatField(null=True)),
                ("shape", models.CharField(default="unknown", max_length=12)),
                ("kind", models.CharField(default="requests", max_length=12)),
                ("unit", models.TextField(default="calls")),
                ("tried_at", models.FloatField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="QuotaPeak",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "grain",
                        "at",
                        "quota",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("grain", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("recorded_at", models.BigIntegerField()),
                ("used", models.FloatField(null=True)),
                ("share", models.FloatField(null=True)),
                ("lowest", models.FloatField(null=True)),
                ("low_limit", models.FloatField(null=True)),
                ("high_limit", models.FloatField(null=True)),
                ("spend", models.FloatField(null=True)),
                ("refused", models.BigIntegerField()),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "quota",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.quota",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="QuotaSpend",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "quota",
                        "grain",
                        "at",
                        "endpoint",
                        "client",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("grain", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("calls", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("spend", models.FloatField()),
                ("uncosted", models.BigIntegerField()),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
                (
                    "quota",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.quota",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RefusalRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=12)),
                ("quota", models.TextField()),
                ("quota_id", models.BigIntegerField()),
                ("first_at", models.FloatField()),
                ("last_at", models.FloatField()),
                ("lifts_at", models.FloatField(null=True)),
                ("refusals", models.BigIntegerField()),
                ("imported", models.BooleanField()),
                ("newest_id", models.BigIntegerField()),
                ("accepted_at", models.FloatField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="dashboard.incident",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Route",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "source",
                    models.CharField(
                        choices=[("rule", "Rule"), ("openapi", "Openapi"), ("learned", "Learned")],
                        max_length=10,
                    ),
                ),
                ("template", models.TextField()),
                (
                    "api",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="routes",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SavedReport",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=60, unique=True)),
                ("query", models.JSONField()),
                (
                    "schedule",
                    models.CharField(
                        blank=True,
                        choices=[("daily", "Daily"), ("weekly", "Weekly"), ("monthly", "Monthly")],
                        max_length=10,
                    ),
                ),
                ("recipients", models.JSONField(default=list)),
                ("formats", models.JSONField(default=list)),
                ("sent_until", models.DateField(null=True)),
                ("sent_at", models.FloatField(null=True)),
                ("error", models.TextField(blank=True)),
                ("failures", models.IntegerField(default=0)),
                ("retry_at", models.FloatField(null=True)),
                (
                    "channel",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="dashboard.channel",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="SeenCall",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "identity",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("identity", models.BigIntegerField()),
                ("expires_at", models.BigIntegerField(null=True)),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Silence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("quota", models.CharField(blank=True, max_length=300)),
                (
                    "rule",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("refused", "Being refused"),
                            ("used_up", "Used up"),
                            ("forecast", "Forecast to run out"),
                            ("near", "Near the limit"),
                            ("lowered", "Limit lowered"),
                            ("errors", "Jump in errors"),
                            ("silent", "Collector silent"),
                            ("poll", "Poll failing"),
                            ("unrecorded", "Calls not recorded"),
                        ],
                        max_length=12,
                    ),
                ),
                ("ends_at", models.FloatField()),
                ("reason", models.CharField(max_length=300)),
                ("author", models.CharField(max_length=150)),
                (
                    "api",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Source",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("way_in", models.CharField(max_length=8)),
                ("client", models.CharField(max_length=64)),
                ("seen_at", models.FloatField(default=0)),
                ("live_from", models.FloatField(null=True)),
                ("live_until", models.FloatField(null=True)),
                ("skew_s", models.FloatField(default=0)),
                ("dropped", models.BigIntegerField(default=0)),
                ("to_proxy", models.BigIntegerField(default=0)),
                ("hooked", models.BigIntegerField(default=0)),
                ("invalid", models.BigIntegerField(default=0)),
                ("last_fault", models.TextField(blank=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("way_in", "client"), name="source_name")
                ],
            },
        ),
        migrations.CreateModel(
            name="SpanFeed",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("client", models.CharField(max_length=64)),
                ("seen_at", models.FloatField(default=0)),
                ("recorded_at", models.FloatField(null=True)),
                ("headers_at", models.FloatField(null=True)),
                ("sampled_at", models.FloatField(null=True)),
                ("hooked_at", models.FloatField(null=True)),
                (
                    "api",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StoredCall",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("started_at", models.FloatField()),
                ("status", models.SmallIntegerField(null=True)),
                ("recorded_at", models.BigIntegerField()),
                ("way_in", models.CharField(max_length=8)),
                (
                    "outcome",
                    models.SmallIntegerField(choices=[(0, "Ok"), (1, "Refused"), (2, "Error")]),
                ),
                ("headers_ms", models.IntegerField(null=True)),
                ("total_ms", models.IntegerField(null=True)),
                ("cost", models.FloatField(null=True)),
                ("cost_unit", models.CharField(max_length=40, null=True)),
                ("weight", models.FloatField()),
                ("peak", models.FloatField(null=True)),
                ("readings", models.BinaryField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Thresholds",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("quota", models.CharField(blank=True, max_length=300)),
                ("near_percent", models.FloatField(null=True)),
                ("refusals", models.IntegerField(null=True)),
                ("critical_minutes", models.FloatField(null=True)),
                ("error_percent", models.FloatField(null=True)),
                ("hold_minutes", models.FloatField(null=True)),
                ("keep_minutes", models.FloatField(null=True)),
                (
                    "api",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="thresholds",
                        to="dashboard.api",
                    ),
                ),
            ],
            options={
                "ordering": ["quota"],
            },
        ),
        migrations.CreateModel(
            name="Total",
            fields=[
                ("calls", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "grain",
                        "at",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("grain", models.IntegerField()),
                ("at", models.BigIntegerField()),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "step",
                    models.CharField(
                        choices=[
                            ("Checking", "Checking"),
                            ("Recording", "Recording"),
                            ("Done", "Done"),
                            ("Failed", "Failed"),
                        ],
                        default="Checking",
                        max_length=10,
                    ),
                ),
                ("share", models.FloatField(default=0)),
                ("updated_at", models.FloatField()),
                ("message", models.TextField(blank=True)),
                ("first_at", models.FloatField(null=True)),
                ("last_at", models.FloatField(null=True)),
                (
                    "api",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[
                ("calls", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "grain",
                        "at",
                        "endpoint",
                        "client",
                        "account",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("grain", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("ungauged", models.BigIntegerField()),
                ("weight", models.FloatField()),
                ("cost", models.FloatField(null=True)),
                ("cost_unit", models.CharField(max_length=40, null=True)),
                ("peak", models.FloatField(null=True)),
                ("within_2_ms", models.IntegerField()),
                ("within_5_ms", models.IntegerField()),
                ("within_10_ms", models.IntegerField()),
                ("within_20_ms", models.IntegerField()),
                ("within_35_ms", models.IntegerField()),
                ("within_50_ms", models.IntegerField()),
                ("within_75_ms", models.IntegerField()),
                ("within_100_ms", models.IntegerField()),
                ("within_150_ms", models.IntegerField()),
                ("within_200_ms", models.IntegerField()),
                ("within_300_ms", models.IntegerField()),
                ("within_500_ms", models.IntegerField()),
                ("within_750_ms", models.IntegerField()),
                ("within_1000_ms", models.IntegerField()),
                ("within_1500_ms", models.IntegerField()),
                ("within_2500_ms", models.IntegerField()),
                ("within_5000_ms", models.IntegerField()),
                ("within_10000_ms", models.IntegerField()),
                ("within_30000_ms", models.IntegerField()),
                ("slower", models.IntegerField()),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.account",
                    ),
                ),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "client",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.client",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.endpoint",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Window",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "api",
                        "quota",
                        "reset",
                        "limit",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("reset", models.BigIntegerField()),
                ("limit", models.FloatField()),
                ("recorded_at", models.BigIntegerField()),
                ("lowest", models.FloatField()),
                ("lowest_at", models.FloatField()),
                ("lowest_reset_at", models.FloatField()),
                ("highest", models.FloatField()),
                ("highest_at", models.FloatField()),
                ("highest_cost", models.FloatField()),
                ("cost", models.FloatField()),
                ("uncosted", models.BigIntegerField()),
                (
                    "api",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.api",
                    ),
                ),
                (
                    "quota",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="dashboard.quota",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="account",
            index=models.Index(fields=["api", "last_at"], name="account_active"),
        ),
        migrations.AddConstraint(
            model_name="account",
            constraint=models.UniqueConstraint(fields=("api", "name"), name="account_name"),
        ),
        migrations.AddIndex(
            model_name="client",
            index=models.Index(fields=["api", "last_at"], name="client_active"),
        ),
        migrations.AddConstraint(
            model_name="client",
            constraint=models.UniqueConstraint(fields=("api", "name"), name="client_name"),
        ),
        migrations.AddIndex(
            model_name="coverage",
            index=models.Index(fields=["api", "end"], name="coverage_time"),
        ),
        migrations.AddConstraint(
            model_name="declaredlimit",
            constraint=models.UniqueConstraint(fields=("api", "quota"), name="declared_limit_name"),
        ),
        migrations.AddIndex(
            model_name="endpoint",
            index=models.Index(fields=["api", "last_at"], name="endpoint_active"),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.UniqueConstraint(fields=("api", "name"), name="endpoint_name"),
        ),
        migrations.AddIndex(
            model_name="failedcall",
            index=models.Index(fields=["api", "started_at"], name="failed_call_time"),
        ),
        migrations.AddConstraint(
            model_name="identity",
            constraint=models.UniqueConstraint(fields=("issuer", "subject"), name="identity_name"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["api", "holds_until"], name="incident_time"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["api"], name="incident_open"
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("evidence_stale", True)), fields=["api"], name="incident_stale"
            ),
        ),
        migrations.AddConstraint(
            model_name="poll",
            constraint=models.UniqueConstraint(fields=("api", "name"), name="poll_name"),
        ),
        migrations.AddIndex(
            model_name="quota",
            index=models.Index(fields=["api", "last_at"], name="quota_active"),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.UniqueConstraint(fields=("api", "name"), name="quota_name"),
        ),
        migrations.AddIndex(
            model_name="refusalrun",
            index=models.Index(fields=["api", "newest_id"], name="refusal_run_newest"),
        ),
        migrations.AddIndex(
            model_name="seencall",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)),
                fields=["api", "expires_at"],
                name="seen_call_expiry",
            ),
        ),
        migrations.AddConstraint(
            model_name="spanfeed",
            constraint=models.UniqueConstraint(fields=("api", "client"), name="span_feed_name"),
        ),
        migrations.AddIndex(
            model_name="storedcall",
            index=models.Index(fields=["api", "started_at"], name="call_time"),
        ),
        migrations.AddConstraint(
            model_name="thresholds",
            constraint=models.UniqueConstraint(fields=("api", "quota"), name="thresholds_scope"),
        ),
    ]
