import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0033_dirty_range_recorded_at"),
    ]

    operations = [
        migrations.AddField(
            model_name="clientfeed",
            name="team",
            field=models.TextField(default=""),
        ),
        migrations.CreateModel(
            name="ModelCallSpans",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("trace_id", models.BigIntegerField()),
                ("ended_at", models.FloatField()),
                ("encoded", models.BinaryField()),
                ("expires_at", models.BigIntegerField(db_index=True)),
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
        migrations.DeleteModel(
            name="SpanLink",
        ),
        migrations.AddIndex(
            model_name="modelcallspans",
            index=models.Index(fields=["api", "trace_id", "ended_at"], name="model_call_trace"),
        ),
    ]
