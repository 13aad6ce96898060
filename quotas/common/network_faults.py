"""Why a call to another server failed, in words that quote no address, since one may hold a secret."""

import errno
import socket
import ssl
from collections.abc import Iterator
from http.client import HTTPException


def describe(server: str, error: BaseException, trust: str = "") -> str:
    """A sentence about `server`. `trust` is the variable that names a private certificate authority."""
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            hint = f" For a private certificate authority, set {trust}." if trust else ""
            return f"{server} has a TLS certificate that {_fault_of_certificate(cause)}." + hint
    return f"{server} {next(filter(None, map(_fault, reversed(causes))), 'could not be reached')}."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Libraries wrap the system's error in several of their own. It comes last."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        wrapped = (item for item in (getattr(error, "reason", None), *error.args) if isinstance(item, BaseException))
        error = error.__cause__ or next(wrapped, error.__context__)


def _fault_of_certificate(error: ssl.SSLCertVerificationError) -> str:
    if "mismatch" in error.verify_message:  # that message quotes the host
        return "is for another name"
    return f"is not trusted ({error.verify_message})"


def _fault(error: BaseException) -> str | None:
    match error:
        case TimeoutError():
            return "did not answer in time"
        case ssl.SSLError():
            return "failed the TLS handshake; it may not speak TLS on that port"
        case socket.gaierror():
            return "has a host name that cannot be looked up"
        case ConnectionRefusedError():
            return "refused the connection; nothing listens on that port"
        case ConnectionError():
            return "closed the connection without an answer; it may expect TLS on that port"
        case OSError(errno=errno.ENETUNREACH | errno.EHOSTUNREACH):
            return "is on a network to which there is no route"
        case HTTPException():
            return "did not answer in HTTP"
    return None
