"""Which images an emulator pretends to have."""

import re

_REFERENCE = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?"
)


def can_pull(reference: str) -> bool:
    """Any well-formed reference, unless its tag is `missing` or its registry ends in `.invalid`."""
    absent = reference.endswith(":missing") or ".invalid/" in reference
    return bool(_REFERENCE.fullmatch(reference)) and not absent
