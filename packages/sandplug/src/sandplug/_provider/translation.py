"""Turns a vendor's errors into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._errors import AuthError, ProviderError, SandboxError, SandboxGoneError


class AmbiguousFailure(ProviderError):
    """A failure that is not worth repeating, yet does not show that the request was refused."""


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


@contextmanager
def explaining(
    state: Callable[[], str], *, raced: Callable[[SandboxError], bool] = lambda error: False
) -> Iterator[None]:
    """After a refusal, ask for the sandbox's state, and raise what the refusal really means.

    Services answer alike for a sandbox that has ended, is paused or is still starting, and give
    a 404 for a missing file too. Retryable errors pass: the core's next try brings a clearer one.

    Args:
        state: Gives `running`, `paused`, or any other word for a state that will pass. It raises
            `SandboxGoneError` if the sandbox has ended.
        raced: Whether a running sandbox gives this error only for a moment, as with a conflict.
    """
    try:
        yield
    except (ProviderError, SandboxGoneError) as error:
        if isinstance(error, ProviderError) and error.retryable:
            raise
        found = state()
        if found == "paused":
            raise ProviderError("The sandbox is paused: call resume().") from error
        if found != "running" or isinstance(error, SandboxGoneError) or raced(error):
            raise ProviderError(str(error), retryable=True) from error
        raise
