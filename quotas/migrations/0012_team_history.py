from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("quotas", "0011_last_known_facts")]

    operations = []
