import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "analyse_sales.py"


@pytest.fixture
def run_example(emulator, monkeypatch, tmp_path):
    def run(spec, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("SANDPLUG_SANDBOX", spec)
        monkeypatch.setattr("sys.argv", [str(EXAMPLE), *arguments])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    return run


@pytest.mark.parametrize("spec", ["local", "vertex", "vertex?kind=code"])
def test_only_the_config_string_changes(run_example, emulator, capsys, spec):
    emulator.faults.clear()
    run_example(spec)
    assert capsys.readouterr().out.splitlines() == [
        "8 rows",
        "North: 2,565.00",
        "East: 2,300.00",
        "South: 1,680.00",
        "West: 1,562.50",
        "Wrote chart.svg",
    ]
    bars = ElementTree.parse("chart.svg").findall("{*}rect")
    assert [bar.get("width") for bar in bars] == ["360", "323", "236", "219"]
    assert bool(emulator.faults.count(":execute")) == (spec != "local")
    assert not emulator.machines.living()


def test_a_missing_column_is_reported(run_example, tmp_path):
    (tmp_path / "mine.csv").write_text("region,units\nNorth,1\n")
    with pytest.raises(SystemExit, match="KeyError: 'price'"):
        run_example("local", "mine.csv")
    assert not (tmp_path / "chart.svg").exists()
