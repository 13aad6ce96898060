from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("quotas", "0013_policy_sources")]

    operations = []
