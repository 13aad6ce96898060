from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from portal.accounts import login

urlpatterns = [
    path("login/", login.login, name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("account/", LoginView.as_view(), name="account"),
    path("tokens/", LoginView.as_view(), name="tokens"),
    path("people/", LoginView.as_view(), name="people"),
]
