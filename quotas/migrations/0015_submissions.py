from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0014_rights")]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("login", models.TextField(blank=True)),
                ("at", models.DateTimeField(db_index=True)),
                ("answered", models.BooleanField(default=False)),
                ("location", models.TextField(blank=True)),
                ("messages", models.JSONField(default=list)),
                ("sealed", models.BinaryField(null=True)),
                ("shows_left", models.IntegerField(null=True)),
                ("form", models.TextField(blank=True)),
                ("base", models.JSONField(null=True)),
            ],
        ),
        migrations.AddField("quotarequest", "token", models.TextField(blank=True, db_default="", default="")),
        migrations.AddField("grant", "within_parent", models.BooleanField(null=True)),
    ]
