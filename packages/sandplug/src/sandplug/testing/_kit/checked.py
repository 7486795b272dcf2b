"""What pytest collects for `sandplug check`."""

from sandplug.testing._kit import contract


class Test(contract.ProviderContract):
    """The runner supplies `sandbox_spec`."""
