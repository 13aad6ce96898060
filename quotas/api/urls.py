from django.urls import path

from quotas.api import teams

urlpatterns = [path("teams/<str:name>/usage/", teams.usage)]
