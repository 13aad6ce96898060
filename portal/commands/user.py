import sys
from collections.abc import Iterator

import click
from django.conf import settings

from portal import storage
from portal.commands.common import local_actor
from quotas.access.models import User
from quotas.access.rules import roles_of
from quotas.accounts import services as people
from quotas.ledger.state import current_snapshot


@click.group()
def command() -> None:
    """Accounts for the pages."""


@command.command()
@click.option("--admin", metavar="NAME", required=True, help="The administrator's login.")
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
def create(admin: str, password_stdin: bool) -> None:
    """Create an administrator, or set one's password."""
    storage.prepare()
    if password_stdin:
        password = sys.stdin.readline().rstrip("\r\n")
    else:
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    before = people.account_named(admin)
    user = people.save_admin(admin, local_actor(), password)
    click.echo(f"{admin} can now sign in.")
    if before and not before.is_active:
        click.echo("The account was turned off, and is on again. Its old sessions and tokens stay ended.", err=True)
    if names := [token.name for token in people.tokens_in_force(user)]:
        click.echo(f"Its tokens keep working: {', '.join(names)}. Revoke them if the old password got out.", err=True)
    if not settings.LOCAL_LOGIN:
        click.echo("But passwords are refused while GPUQUOTA_LOCAL_LOGIN is false.", err=True)


@command.command()
@click.argument("login")
@click.option("--yes", is_flag=True, help="Do not ask.")
def delete(login: str, yes: bool) -> None:
    """Delete an account, so that its login is free. Teams that list the login still do."""
    storage.prepare()
    if user := people.account_named(login):
        click.echo("\n".join(_consequences(user)))
        if not yes:
            click.confirm("Delete the account and its tokens?", abort=True)
    people.delete_account(login, local_actor())
    click.echo(f"The account {login} is deleted.")


def _consequences(user: User) -> Iterator[str]:
    yield "These go with the account:"
    yield "  its sessions, portal role, email address and choice of mail"
    for token in people.tokens_in_force(user):
        yield f"  the token {token.name}" + (f", of team {token.team}" if token.team else "")
    yield f"These stay, and pass to whoever gets the login {user.username} next:"
    yield "  its requests and audit entries"
    for team, role in sorted(roles_of(current_snapshot().policy_index, user.username, ()).items()):
        yield f"  {role.name.lower()} of team {team}"
