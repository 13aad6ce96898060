"""One's own account, API tokens, and everyone's accounts."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.pages.common import errors_on, page, posted
from portal.pages.submissions import show_once
from quotas.access import services as access
from quotas.access.models import Token, User
from quotas.access.rules import Viewer
from quotas.accounts import forms, revocation, sessions, tokens
from quotas.accounts import services as people
from quotas.common.paging import paginate
from quotas.ledger.state import current_snapshot
from quotas.policy.editing import previews


@page("GET", "HEAD", "POST")
def account(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    user = User.objects.get(username=viewer.login)
    form = forms.PasswordForm(posted(request))
    if form.is_valid():
        with errors_on(form):
            typed = form.cleaned_data
            user = people.change_password(viewer, typed["current"], typed["password"], sessions.address_of(request))
            request.user = user
            update_session_auth_hash(request, user)
            messages.success(request, "Your password is changed, and you are signed out everywhere else.")
            return redirect("account")
    return _account_page(request, viewer, user, form, forms.MailForm(None, user, sets_address=viewer.administers))


def _account_page(
    request: HttpRequest, viewer: Viewer, user: User, form: forms.PasswordForm, mail_form: forms.MailForm
) -> HttpResponse:
    context = {
        "person": user,
        "form": form,
        "address": people.address_of(user),
        "sends_mail": bool(settings.EMAIL_HOST),
        "mail_form": mail_form,
        "has_password": settings.LOCAL_LOGIN and not user.provider_seen_at,
        "lapses_at": user.provider_seen_at and user.provider_seen_at + settings.OIDC_LAPSE_TIME,
        "page": paginate(request.GET, [(team, role.name.lower()) for team, role in sorted(viewer.roles.items())]),
    }
    return render(request, "accounts/account.html", context)


@page("GET", "HEAD", "POST")
def choose_mail(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    user = User.objects.get(username=viewer.login)
    form = forms.MailForm(posted(request), user, sets_address=viewer.administers)
    if form.is_valid():
        with errors_on(form):
            edits = form.edits()
            if "email" in edits:
                people.update_account(viewer, viewer.login, email=edits["email"])
            if "kinds" in edits:
                people.choose_mail(viewer, edits["kinds"])
            messages.success(request, "Your choice of mail is saved.")
            form.after_saving(request)
            return redirect("account")
    return _account_page(request, viewer, user, forms.PasswordForm(), form)


@page("GET", "HEAD", "POST")
def token_list(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    form = forms.TokenForm(
        posted(request), current_snapshot().policy_index.teams if viewer.is_admin else viewer.led_teams
    )
    if form.is_valid():
        with errors_on(form):
            token, secret = tokens.create(viewer, **form.terms())
            context = {"token": token, "secret": secret, "server": sessions.origin_of(request)}
            return show_once(render(request, "accounts/token_made.html", context))

    def detail(rows: list[Token]) -> list[tuple[Token, str, bool]]:
        states = tokens.states_of(rows)
        return [(row, states[row.id], tokens.may_revoke(viewer, row)) for row in rows]

    ended = request.GET.get("show") == "all"
    rows = tokens.tokens_of(viewer) if ended else tokens.tokens_of(viewer).filter(revoked_at=None)
    listing = {"form": form, "ended": ended, "page": paginate(request.GET, rows, detail)}
    return render(request, "accounts/tokens.html", listing)


@page("GET", "HEAD", "POST")
def token_revoke(request: HttpRequest, viewer: Viewer, number: int) -> HttpResponse:
    if request.method == "POST":
        revoked = previews.do_as_listed(
            request.POST.get(previews.LISTED_FIELD, ""),
            lambda: tokens.revoke(viewer, number),
            lambda token: _ids(revocation.consequences_of(token)),
        )
        if revoked:
            messages.success(request, f"The token {revoked.name} is revoked.")
            return redirect("tokens")
        messages.warning(request, previews.LIST_CHANGED)
    token = tokens.find_revocable(viewer, number)
    consequences = revocation.consequences_of(token)
    context = {"token": token, "consequences": consequences, "listed": previews.digest_of(_ids(consequences))}
    return render(request, "accounts/token_revoke.html", context, status=409 if request.method == "POST" else 200)


def _ids(consequences: revocation.Consequences) -> list[int]:
    return [token.id for token in consequences.tokens]


@page()
def person_list(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    rows, search = people.accounts(viewer), forms.SearchForm(request.GET)
    rows = rows.filter(username__contains=search.cleaned_data["q"].lower()) if search.is_valid() else rows.none()
    listed = paginate(request.GET, rows, lambda users: [(user, people.standing_of(user)) for user in users])
    return render(request, "accounts/people.html", {"page": listed, "local_login": settings.LOCAL_LOGIN})


@page("GET", "HEAD", "POST")
def person_new(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    access.require_admin(viewer)
    form = forms.NewAccountForm(posted(request))
    if form.is_valid():
        with errors_on(form):
            typed = form.cleaned_data
            user = people.create_account(
                viewer, typed["username"], role=typed["role"], password=typed["password"], email=typed["email"]
            )
            messages.success(request, f"{user.username} has an account. Add them to a team to give them a role there.")
            return redirect("people")
    return render(request, "accounts/person_new.html", {"form": form, "local_login": settings.LOCAL_LOGIN})


@page("GET", "HEAD", "POST")
def person_edit(request: HttpRequest, viewer: Viewer, login: str) -> HttpResponse:
    access.require_admin(viewer)
    user = people.find_account(viewer, login)
    if user.username == viewer.login:  # one's own password is changed by giving the present one
        return redirect("account")
    form = forms.AccountForm(posted(request), user)
    if form.is_valid():
        with errors_on(form):
            people.update_account(viewer, login, **form.edits())
            messages.success(request, f"The account of {user.username} is saved.")
            form.after_saving(request)
            return redirect("people")
    context = {"form": form, "person": user, "standing": people.standing_of(user)}
    return render(request, "accounts/person_edit.html", context)
