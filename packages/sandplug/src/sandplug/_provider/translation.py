"""Turns a vendor's errors into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._errors import AuthError, ProviderError, SandboxError, SandboxGoneError


@contextmanager
def translating(translate: Callable[[Exception], SandboxError | None]) -> Iterator[None]:
    """Raise what `translate` makes of an error, with the original as its cause.

    Works as a decorator too. Errors that are ours already, or that it maps to `None`, pass.
    An error in which httpx refuses a header becomes an `AuthError` with no cause, since it would
    quote the value. That covers secrets which an SDK finds by itself, such as in a profile.
    """
    try:
        yield
    except SandboxError:
        raise
    except Exception as error:
        if _refuses_a_header(error):
            raise AuthError(
                "A key or token is malformed and cannot be sent as a header. "
                "Check the provider's variables and its login profile."
            ) from None
        translated = translate(error)
        if translated is None:
            raise
        raise translated from error


def _refuses_a_header(error: BaseException) -> bool:
    if isinstance(error, UnicodeEncodeError):
        return "header" in error.reason
    if type(error).__name__ == "LocalProtocolError" and "Illegal header value" in str(error):
        return True
    return error.__cause__ is not None and _refuses_a_header(error.__cause__)


def error_for_status(status: int, message: str, *, credentials: str) -> SandboxError:
    """The usual meaning of an HTTP status. `credentials` names what to set when refused."""
    if status in (401, 403):
        return AuthError(f"{message.rstrip('.')}. Check {credentials}.")
    if status in (404, 410):
        return SandboxGoneError(message)
    return ProviderError(message, retryable=status in (408, 429) or status >= 500)
