from collections import defaultdict

from django.db import migrations, models

DAY = 86_400
CLIENTS_KEPT = 3


def name_clients(apps, schema_editor):
    """Gives each credential the clients that made the most calls with it."""
    accounts = apps.get_model("dashboard", "Account").objects
    days = apps.get_model("dashboard", "Usage").objects.filter(
        grain=DAY, account__name__startswith="credential "
    )
    pairs = days.values_list("account", "client__name").annotate(total=models.Sum("calls"))
    clients = defaultdict(list)
    for account, client, _ in pairs.order_by("-total", "client__name"):
        clients[account].append(client)
    for account, names in clients.items():
        accounts.filter(pk=account).update(used_by="\n".join(names[:CLIENTS_KEPT]))


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0031_submissions")]

    operations = [
        migrations.AddField("account", "used_by", models.TextField(default="")),
        migrations.RunPython(name_clients, migrations.RunPython.noop),
    ]
