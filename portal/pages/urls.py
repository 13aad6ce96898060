from django.urls import path
from django.views.generic import TemplateView

urlpatterns = [
    path(f"{name}/" if name != "overview" else "", TemplateView.as_view(template_name="base.html"), name=name)
    for name in ["overview", "teams", "workloads", "fit", "nodes", "requests", "policy", "audit", "setup"]
]
