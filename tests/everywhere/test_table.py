from docs import provider_table
from sandplug._config.plugins import load_provider


def test_the_table_of_providers_is_current():
    page = provider_table.PAGE.read_text(encoding="utf-8")
    assert page == provider_table.refreshed(page), "run: python docs/provider_table.py"


def test_an_edited_table_is_put_right():
    page = provider_table.PAGE.read_text(encoding="utf-8")
    edited = page.replace("| yes |", "| no |", 1)
    assert edited != page == provider_table.refreshed(edited)


def test_only_providers_without_an_emulator_claim_a_real_engine():
    for name, verified in provider_table.PROVIDERS.items():
        assert verified.startswith("Real engine") == (load_provider(name).emulator is None), name
