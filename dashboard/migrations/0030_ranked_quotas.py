from django.db import migrations, models


def derive_again(apps, schema_editor):
    """Has each quota ranked, and gives the calls that are waiting the stage that is new."""
    apps.get_model("dashboard", "Quota").objects.update(due_at=0)
    ranges = apps.get_model("dashboard", "DirtyRange").objects
    for api_id, start, end in list(
        ranges.filter(stage="quotas").values_list("api", "start", "end")
    ):
        ranges.create(api_id=api_id, stage="counters", start=start, end=end)


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0029_budgets"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="incident",
            name="incident_open",
        ),
        migrations.RemoveIndex(
            model_name="incident",
            name="incident_stale",
        ),
        migrations.AddField(
            model_name="quota",
            name="flagged_until",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="quota",
            name="peak",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="quota",
            name="peak_until",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="quota",
            name="tight_until",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="quota",
            name="tightness",
            field=models.FloatField(default=0),
        ),
        migrations.AlterField(
            model_name="dirtyrange",
            name="stage",
            field=models.CharField(
                choices=[("counters", "Counters"), ("quotas", "Quotas"), ("ledger", "Ledger")],
                default="quotas",
                max_length=8,
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["quota", "holds_until"], name="incident_quota"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("ended_at", None)),
                fields=[
                    "api",
                    "holds_until",
                    "started_at",
                    "resets_at",
                    "accepted_at",
                    "imported",
                    "acknowledged_at",
                    "account",
                    "long",
                    "kind",
                    "merged_into",
                    "ended_at",
                ],
                name="incident_open",
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("evidence_stale", True)),
                fields=["api", "last_refused_at"],
                name="incident_stale",
            ),
        ),
        migrations.AddIndex(
            model_name="quota",
            index=models.Index(fields=["api", "tightness", "tight_until"], name="quota_tightness"),
        ),
        migrations.AddIndex(
            model_name="quota",
            index=models.Index(fields=["api", "peak", "peak_until"], name="quota_peak"),
        ),
        migrations.AddIndex(
            model_name="quota",
            index=models.Index(fields=["api", "flagged_until"], name="quota_flagged"),
        ),
        migrations.AddIndex(
            model_name="series",
            index=models.Index(fields=["api", "account"], name="series_account"),
        ),
        migrations.AddIndex(
            model_name="series",
            index=models.Index(
                condition=models.Q(("apart", True), ("per_endpoint", True), _connector="OR"),
                fields=["api", "quota_name"],
                name="series_apart",
            ),
        ),
        migrations.AddIndex(
            model_name="refusalcount",
            index=models.Index(fields=["api", "quota", "minute"], name="refusal_count_quota"),
        ),
        migrations.RunPython(derive_again, migrations.RunPython.noop),
    ]
