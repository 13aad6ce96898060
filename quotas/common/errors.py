"""Services also raise Django's Http404, PermissionDenied and ValidationError, and the rules' InvalidPolicyError."""


class ConflictError(Exception):
    """The thing is not in a state that allows this."""


class StaleEditError(ConflictError):
    """The object has changed since the editor read it."""
