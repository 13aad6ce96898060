import sys

import click
from django.conf import settings

from portal import storage
from portal.commands.common import local_actor
from quotas.services import people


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
    people.save_admin(admin, local_actor(), password)
    click.echo(f"{admin} can now sign in.")
    if not settings.LOCAL_LOGIN:
        click.echo("But passwords are refused while GPUQUOTA_LOCAL_LOGIN is false.", err=True)


@command.command()
@click.argument("login")
@click.confirmation_option(prompt="Delete the account and its tokens?", help="Do not ask.")
def delete(login: str) -> None:
    """Delete an account, so that its login is free. Teams that list the login still do."""
    storage.prepare()
    people.delete_account(login, local_actor())
    click.echo(f"The account {login} is deleted.")
