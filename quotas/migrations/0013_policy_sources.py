from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("quotas", "0012_team_history")]

    operations = []
