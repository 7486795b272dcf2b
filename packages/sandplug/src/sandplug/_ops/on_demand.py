"""The operations' modules, each imported on first use: most programs need few of them."""

import importlib
from typing import TYPE_CHECKING

_FOLDERS = {
    "applying": "patches",
    "copying": "transfer",
    "editing": "files",
    "interpreters": "code",
    "listing": "files",
    "reading": "files",
    "searching": "search",
    "skills": "code",
    "writing": "files",
}

if TYPE_CHECKING:
    from .code import interpreters, skills
    from .files import editing, listing, reading, writing
    from .patches import applying
    from .search import searching
    from .transfer import copying

    __all__ = [
        "applying",
        "copying",
        "editing",
        "interpreters",
        "listing",
        "reading",
        "searching",
        "skills",
        "writing",
    ]
else:

    def __getattr__(name: str) -> object:
        if name not in _FOLDERS:
            raise AttributeError(name)
        globals()[name] = importlib.import_module(f".{_FOLDERS[name]}.{name}", __package__)
        return globals()[name]
