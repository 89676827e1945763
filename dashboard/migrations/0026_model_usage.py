import django.db.models.deletion
from django.db import migrations, models


def carry_over(apps, schema_editor):
    """Adds the earlier calls to models as unpriced, so that no sum leaves them out unsaid."""
    schema_editor.execute(
        """
        INSERT INTO dashboard_modelusage (
            api_id, grain, at, endpoint_id, client_id, account_id, model, tier, context, kinds,
            recorded_at, calls, refused, errors, billed, input_tokens, cached_tokens, output_tokens
        )
        SELECT api_id, grain, at, endpoint_id, client_id, account_id, '(unknown)', '', -1, 0,
            0, calls, refused, errors, calls - refused - errors,
            input_tokens, cached_tokens, output_tokens
        FROM dashboard_usage WHERE cost_unit = 'tokens'
        """
    )


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0025_team_routing"),
    ]

    operations = [
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=120, unique=True)),
                ("input", models.FloatField()),
                ("cached", models.FloatField(blank=True, null=True)),
                ("output", models.FloatField()),
                ("cache_write", models.FloatField(blank=True, null=True)),
                ("cache_write_1h", models.FloatField(blank=True, null=True)),
            ],
            options={
                "ordering": ["model"],
            },
        ),
        migrations.CreateModel(
            name="ModelUsage",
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
                        "model",
                        "tier",
                        "context",
                        "kinds",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("grain", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("model", models.TextField()),
                ("tier", models.TextField()),
                ("context", models.IntegerField()),
                ("kinds", models.SmallIntegerField()),
                ("recorded_at", models.BigIntegerField()),
                ("billed", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField(null=True)),
                ("cached_tokens", models.BigIntegerField(null=True)),
                ("written_tokens", models.BigIntegerField(null=True)),
                ("written_1h_tokens", models.BigIntegerField(null=True)),
                ("output_tokens", models.BigIntegerField(null=True)),
                ("searches", models.BigIntegerField(null=True)),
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
        migrations.RunPython(carry_over, migrations.RunPython.noop),
    ]
