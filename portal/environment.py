"""Settings from the environment, with errors that name the variable."""

import os
import re
from datetime import timedelta
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured


class _Env(environ.Env):  # type: ignore[misc]
    @classmethod
    def db_url_config(cls, url: str, engine: str | None = None) -> Any:
        try:
            return super().db_url_config(url, engine)
        except ValueError:  # its text may quote part of the password
            raise ImproperlyConfigured(
                "GPUQUOTA_DATABASE_URL has a bad host or port; percent-encode any / ? # in the password"
            ) from None


env = _Env()
env.prefix = "GPUQUOTA_"


def text(name: str, default: str = "", shape: str = ".*", example: str = "one line of text") -> str:
    """An empty variable counts as unset, as charts and Compose files leave them."""
    # Not env.str, which takes a value that starts with $ for another variable's name, and so would drop a token.
    value = os.environ.get(f"GPUQUOTA_{name}", "").strip()
    if value and not re.fullmatch(shape, value):
        raise ImproperlyConfigured(f"GPUQUOTA_{name} must be {example}")
    return value or default


def flag(name: str, default: bool = False) -> bool:
    value = text(name, str(default), "(?i)true|false|yes|no|on|off|1|0", "true or false")
    return value.lower() in ("true", "yes", "on", "1")


def seconds(name: str, default: int) -> timedelta:
    return timedelta(seconds=int(text(name, str(default), r"[1-9]\d{0,7}", "a whole number of seconds above 0")))


def words(name: str, default: str = "") -> list[str]:
    return [word.strip() for word in text(name, default).split(",") if word.strip()]
