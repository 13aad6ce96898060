from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0012_team_history")]

    operations = [
        migrations.AddField("managedkeys", "shared", models.JSONField(default=list, db_default=[])),
        migrations.AddField("managedkeys", "dropped", models.JSONField(default=list, db_default=[])),
        migrations.AddField("team", "spare_guarantee", models.JSONField(null=True)),
    ]
