"""Turns a vendor's errors into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._errors import AuthError, ProviderError, SandboxError, SandboxGoneError


@contextmanager
def translating(translate: Callable[[Exception], SandboxError | None]) -> Iterator[None]:
    """Raise what `translate` makes of an error, with the original as its cause.

    Works as a decorator too. Errors that are ours already, or that it maps to `None`, pass.
    """
    try:
        yield
    except SandboxError:
        raise
    except Exception as error:
        translated = translate(error)
        if translated is None:
            raise
        raise translated from error


def error_for_status(status: int, message: str, *, credentials: str) -> SandboxError:
    """The usual meaning of an HTTP status. `credentials` names what to set when refused."""
    if status in (401, 403):
        return AuthError(f"{message.rstrip('.')}. Check {credentials}.")
    if status in (404, 410):
        return SandboxGoneError(message)
    return ProviderError(message, retryable=status in (408, 429) or status >= 500)
