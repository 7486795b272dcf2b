import pytest

from sandplug.testing import ProviderContract


class TestLangSmith(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, emulator):
        return "langsmith"

    @pytest.fixture(autouse=True)
    def two_minutes_later(self, request, emulator):
        """Spares the expiry rules the wait: the shortest ttl is a minute, and deletion another."""
        if request.node.name.endswith(("ends_at_its_ttl", "ends_by_its_ttl")):
            for machine in emulator.machines.living():
                if emulator.boxes.requests[machine.id]["idle_ttl_seconds"] == 60:
                    emulator.boxes.leave_idle(machine.id, 120)
