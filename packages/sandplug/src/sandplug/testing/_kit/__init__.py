"""The rules that every provider keeps, one module for each area."""

try:
    import pytest
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "The contract kit needs pytest. In a checkout of sandplug, run: pip install '.[testing]'",
        name=error.name,
    ) from error

import pkgutil

# So that a failed assertion shows the values on both of its sides.
pytest.register_assert_rewrite(
    *(f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
)
