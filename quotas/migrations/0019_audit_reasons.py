from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0018_planner")]

    operations = [
        migrations.AddField(
            model_name="auditentry", name="reason", field=models.TextField(blank=True, db_default="", default="")
        ),
        migrations.AddField(
            model_name="auditentry", name="batch", field=models.TextField(blank=True, db_default="", default="")
        ),
    ]
