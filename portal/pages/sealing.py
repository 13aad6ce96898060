"""Encrypting what must be kept for a while and never be readable where it is kept."""

from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac


def fingerprint(*parts: object) -> str:
    """Tells whether the parts have changed, and nothing else about them."""
    return salted_hmac("gpuquota.fingerprint", repr(parts), algorithm="sha256").hexdigest()


def seal(content: bytes, *key_parts: object) -> bytes:
    """Opening it takes the portal's secret key and the same parts."""
    return _cipher(key_parts).encrypt(content)


def unseal(sealed: bytes, *key_parts: object) -> bytes | None:
    try:
        return _cipher(key_parts).decrypt(sealed)
    except InvalidToken:
        return None


def _cipher(parts: tuple[object, ...]) -> Fernet:
    return Fernet(urlsafe_b64encode(salted_hmac("gpuquota.seal", repr(parts), algorithm="sha256").digest()))
