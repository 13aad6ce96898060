from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("quotas", "0015_submissions")]

    operations = []
