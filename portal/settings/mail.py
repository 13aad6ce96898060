"""The mail server. docs/notifications.md describes each variable."""

from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

from portal.environment import text

_PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}
_SHAPE = r"smtp(\+tls|\+ssl)?://([^\s/?#\[\]]*@)?([-\w.]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?"
_EXAMPLE = "smtp://HOST, smtp+tls://USER:PASSWORD@HOST:PORT or smtp+ssl://..., with any / ? # [ ] percent-encoded"
_ADDRESS = r"[-\w.+]+@[-a-zA-Z0-9.]+"

try:
    _url = urlsplit(text("SMTP_URL", "", _SHAPE, _EXAMPLE))
    EMAIL_PORT = _url.port or _PORTS.get(_url.scheme, 25)
except ValueError:
    raise ImproperlyConfigured("GPUQUOTA_SMTP_URL has a bad host or port") from None
EMAIL_HOST = _url.hostname or ""
EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = unquote(_url.username or ""), unquote(_url.password or "")
EMAIL_USE_TLS, EMAIL_USE_SSL = _url.scheme == "smtp+tls", _url.scheme == "smtp+ssl"
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = text(
    "MAIL_FROM", "", rf"{_ADDRESS}|[-\w ]+<{_ADDRESS}>", "an address such as GPU quotas <gpus@example.org>"
)
if EMAIL_HOST and not DEFAULT_FROM_EMAIL:
    raise ImproperlyConfigured("GPUQUOTA_SMTP_URL needs GPUQUOTA_MAIL_FROM")
if EMAIL_HOST_PASSWORD and _url.scheme == "smtp":
    raise ImproperlyConfigured("GPUQUOTA_SMTP_URL has a password, so it must start with smtp+tls:// or smtp+ssl://")
