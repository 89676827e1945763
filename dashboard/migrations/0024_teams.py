import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0023_paired_by_span_id"),
    ]

    operations = [
        migrations.CreateModel(
            name="Team",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        help_text="Such as payments.",
                        max_length=64,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^\\w", "Start the name with a letter or a digit."
                            )
                        ],
                    ),
                ),
                ("clients", models.JSONField(blank=True, default=list)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.AddField(
            model_name="alert",
            name="teams",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="channel",
            name="team",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="client",
            name="critical",
            field=models.BooleanField(
                default=False, help_text="Its first refusal raises a critical alert at once."
            ),
        ),
        migrations.AddField(
            model_name="client",
            name="default_team",
            field=models.TextField(default=""),
        ),
    ]
