from django.contrib.auth.views import LogoutView
from django.urls import path

from quotas.accounts import login, oidc
from quotas.accounts import pages as views

urlpatterns = [
    path("login/", login.login, name="login"),
    path("login/oidc/", oidc.start, name="oidc-start"),
    path("login/oidc/callback/", oidc.callback, name="oidc-callback"),
    path("logout/", LogoutView.as_view(http_method_names=["post"]), name="logout"),
    path("account/", views.account, name="account"),
    path("account/mail/", views.choose_mail, name="account-mail"),
    path("tokens/", views.token_list, name="tokens"),
    path("tokens/<int:number>/revoke/", views.token_revoke, name="token-revoke"),
    path("people/", views.person_list, name="people"),
    path("people/new/", views.person_new, name="person-new"),
    path("people/<str:login>/edit/", views.person_edit, name="person-edit"),
]
