from django.conf import settings
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest

from quotas.ledger.state import current_policy


class FormRenderer(TemplatesSetting):
    form_template_name = "forms/form.html"
    field_template_name = "forms/field.html"


def site(request: HttpRequest) -> dict[str, object]:
    return {
        "cluster_name": settings.CLUSTER_NAME,
        "viewer": getattr(request, "viewer", None),
        "reclaim_is_on": lambda: current_policy().settings.reclaim,  # read only by the pages that ask
    }
