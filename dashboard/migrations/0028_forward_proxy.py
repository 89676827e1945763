from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0027_span_links"),
    ]

    operations = [
        migrations.CreateModel(
            name="ForwardProxy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("enabled", models.BooleanField(default=False)),
                ("tunnel_hosts", models.JSONField(default=list)),
                ("certificate", models.TextField(blank=True)),
                ("certified_hosts", models.JSONField(default=list)),
                ("sealed_key", models.TextField(blank=True)),
            ],
        ),
    ]
