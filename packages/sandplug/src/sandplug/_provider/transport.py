"""Guards on what goes to a service, and on what comes back."""

from collections.abc import Iterable

from pydantic import SecretStr

from .._errors import AuthError


def first_secret(*candidates: SecretStr | str | None, credentials: str) -> str | None:
    """The first candidate that is not blank, without the white space around it, or `None`.

    Pass every key and token through this before it goes into a header, because HTTP and gRPC
    libraries quote a value that they cannot send in their errors.

    Args:
        candidates: In order of precedence, such as an option and then a variable's value.
        credentials: Names what to set, as for `error_for_status`.

    Raises:
        AuthError: That candidate is not printable ASCII. The message never shows it.
    """
    for candidate in candidates:
        text = candidate.get_secret_value() if isinstance(candidate, SecretStr) else candidate
        if not (secret := (text or "").strip()):
            continue
        if not (secret.isascii() and secret.isprintable()):
            raise AuthError(
                "A key or token is malformed: it has a line break or another character that is "
                f"not printable ASCII. Check {credentials}."
            )
        return secret
    return None


def read_up_to(chunks: Iterable[bytes], limit: int) -> bytes:
    """The first `limit` bytes of a stream, or all of it if it is shorter.

    No chunk is asked for once there are enough, so a sandbox that prints for ever cannot fill
    the memory. It suits `Connection.run` and `get_file`. The caller closes the stream.
    """
    taken = bytearray()
    for chunk in chunks:
        taken += chunk
        if len(taken) >= limit:
            break
    return bytes(taken[:limit])
