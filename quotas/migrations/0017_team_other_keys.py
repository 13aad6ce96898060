from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0016_gang_indexes")]

    operations = [
        migrations.AddField(
            model_name="team",
            name="other_keys",
            field=models.JSONField(db_default=models.Value({}, models.JSONField()), default=dict),
        ),
    ]
