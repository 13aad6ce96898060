from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0020_messages"),
    ]

    operations = [
        migrations.AddField(
            model_name="node",
            name="cordoned",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
