from collections.abc import Iterator
from contextlib import contextmanager


class SandboxError(Exception):
    """The sandbox cannot do what was asked. The message is meant for the user."""


@contextmanager
def sandbox_extra() -> Iterator[None]:
    """Wraps imports of the packages that only the `sandbox` extra brings."""
    try:
        yield
    except ImportError as error:
        raise SandboxError(
            f'The sandbox needs its extra ({error}). In the source directory, run: pip install ".[sandbox]"'
        ) from error
