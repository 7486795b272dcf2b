from tests.support.emulated import nothing_left, shared  # noqa: F401
