from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0032_account_used_by"),
    ]

    operations = [
        migrations.AddField(
            model_name="dirtyrange",
            name="recorded_at",
            field=models.FloatField(null=True),
        ),
    ]
