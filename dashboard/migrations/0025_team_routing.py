from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0024_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="teams_at",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="savedreport",
            name="owed_to",
            field=models.JSONField(default=list),
        ),
        migrations.AlterField(
            model_name="client",
            name="critical",
            field=models.BooleanField(
                default=False,
                help_text="Its first refusal at this API raises a critical alert at once.",
            ),
        ),
    ]
