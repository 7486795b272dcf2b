"""The class that a provider's tests inherit."""

from __future__ import annotations

from .commands import CommandRules, OutputRules
from .edits import EditRules
from .files import FileRules, ReadingRules


# pytest runs the rules of the last base first.
class ProviderContract(EditRules, ReadingRules, FileRules, OutputRules, CommandRules):
    """The rules that every provider keeps, as pytest tests."""
