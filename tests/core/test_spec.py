"""Config strings, options and plugins."""

import sys
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandplug import ConfigError, create_sandbox, list_sandboxes, open_sandbox
from sandplug._config.plugins import load_provider, provider_names
from sandplug._config.spec import parse, resolve


def options(spec, **keywords):
    return resolve(spec, keywords).provider.options


@pytest.mark.parametrize(
    ("spec", "name", "value"),
    [
        *(
            (f"local?memory={size}", "memory", 2 * 2**30)
            for size in ("2g", "2GB", "2GiB", "2048 m")
        ),
        *(
            (f"local?ttl={time}", "ttl", 90)
            for time in ("90", "90s", "1.5m", "1m30s", "90 Seconds")
        ),
        *((f"local?network={word}", "network", True) for word in ("on", "TRUE", "yes")),
        ("  Local://?NETWORK=Off& ", "network", False),
        ("local? engine = UnShare", "engine", "unshare"),
        ("local?ENV.Path=a+b%26c=d", "env", {"Path": "a+b&c=d"}),
        ("local?labels.team.name=x", "labels", {"team.name": "x"}),
        ("local?ports=80, 443", "ports", (80, 443)),
        ("local?workdir=/app//x/", "workdir", "/app/x"),
        ("local?timeout=0", "timeout", 0),
    ],
)
def test_what_people_type_is_understood(spec, name, value):
    assert getattr(options(spec), name) == value


def test_keywords_override_the_string_and_merge_into_its_tables():
    chosen = options("local?ttl=1m&env.A=1&env.B=2", ttl="2m", env={"B": "3"}, image=None)
    assert (chosen.ttl, chosen.env) == (120, {"A": "1", "B": "3"})


def test_no_spec_means_the_variable_and_then_local(monkeypatch):
    assert resolve(None, {}).provider.name == "local"
    monkeypatch.setenv("SANDPLUG_SANDBOX", "host")
    assert resolve(None, {}).provider.name == "host"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("locla", "Did you mean 'local'"),
        ("local?netwrok=on", "Did you mean 'network'"),
        ("", "has the form"),
        ("local:network=on", "has the form"),
        ("local?network", "'network' has no value"),
        ("local?ttl=1&TTL=2", "given twice"),
        ("local?timeout=-1", "negative"),
        ("local?timeout=nan", "duration"),
        ("local?ttl=0", "above 0"),
        ("local?ttl=3 weeks", "duration"),
        ("local?memory=512", "32MiB|give a unit"),
        ("local?network=onn", "on, off or a list"),
        ("host?gpu=T4&cpu=2", "cannot honour cpu, gpu"),
        ("host?network=off", "cannot honour network"),
        ("local?workdir=app", "absolute"),
        ("local?workdir=/a%00", "NUL"),
        ("local?workdir=/usr/src", "read-only system"),
        ("local?env=A", "env.NAME=value"),
        ("local?env.A-B=1", "not a variable name"),
        ("local?labels.sandplug-mark=x", "ours"),
        ("local?memory=1g?network=on", "Put & between options"),
        ("local?network=on,memory=1g", "Put & between options"),
        ("local?mounts=/usr:/data&workdir=/data/new", "workdir /data/new: Read-only file system.$"),
        ("0123456789abcdef", "a sandbox's uri"),
        ("local?keep=true", "argument of create_sandbox"),
        ("local?mounts=/no/such/folder", "does not exist"),
        ("local?rootfs=/no/such/folder", "no bin/sh"),
        ("local://0123456789abcdef?memory=1g", "Only a new sandbox"),
    ],
)
def test_bad_input_gets_one_clear_error_and_creates_nothing(spec, message):
    before = list_sandboxes("local")
    with pytest.raises(ConfigError, match=message):
        open_sandbox(spec)
    assert list_sandboxes("local") == before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"provider": "modal"}, "goes into the config string"),
        ({"setup_script": "setup.sh"}, "Did you mean 'setup_script_path'"),
        ({"keep": "false"}, "True or False"),
        ({"mounts": {"/usr": "/data"}}, "HOST_PATH"),
        ({"mounts": [("/usr", "/data")]}, "HOST_PATH"),
    ],
)
def test_a_wrong_keyword_names_the_right_way(keywords, message):
    with pytest.raises(ConfigError, match=message):
        open_sandbox(**keywords)


def test_an_error_says_when_the_spec_came_from_the_environment(monkeypatch):
    monkeypatch.setenv("SANDPLUG_SANDBOX", "lokal")
    with pytest.raises(ConfigError, match=r"'lokal'.*from \$SANDPLUG_SANDBOX"):
        open_sandbox()


@pytest.mark.parametrize(
    "spec",
    ["local?env.A=hunter2%00", "local?env.A=x&hunter2", "local?ttl=hunter2", "local env.A=hunter2"],
)
def test_errors_never_show_a_value(spec):
    with pytest.raises(ConfigError) as refusal:
        open_sandbox(spec)
    assert "hunter2" not in repr(
        (refusal.value, refusal.value.__cause__, refusal.value.__context__)
    )


def test_nothing_happens_until_the_block_is_entered():
    pending = create_sandbox("nowhere", setup_script_path="missing.sh")
    with pytest.raises(AttributeError, match="with ... as sb"):
        pending.execute("true")
    with pytest.raises(ConfigError, match="Unknown provider"), pending:
        pass


@given(st.text(), st.text(min_size=1).filter(lambda text: text == text.rstrip("/")))
def test_any_escaped_value_and_id_survive(value, sandbox_id):
    spec = f"local://{quote(sandbox_id)}?env.A={quote(value)}"
    assert parse(spec) == ("local", sandbox_id, {"env": {"A": value}})


PIECES = [
    "local",
    "://",
    "?",
    "&",
    "=",
    ".",
    "env",
    "ttl",
    "memory",
    "ports",
    "%",
    "9",
    "-",
    "e",
    " ",
]


@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=8).map("".join))
def test_any_string_is_accepted_or_refused_with_a_config_error(tail):
    try:
        target = resolve(f"local?{tail}", {})
    except ConfigError as error:
        assert str(error).endswith(".")
    else:
        assert target.provider.name == "local"


def test_only_the_named_plugin_is_imported_and_a_broken_one_harms_no_other(tmp_path, monkeypatch):
    (tmp_path / "plugins-1.dist-info").mkdir()
    (tmp_path / "plugins-1.dist-info/METADATA").write_text("Name: plugins\nVersion: 1\n")
    entries = "[sandplug]\nwhole = whole_plugin\nbroken = broken_plugin\n"
    (tmp_path / "plugins-1.dist-info/entry_points.txt").write_text(entries)
    (tmp_path / "broken_plugin.py").write_text("raise RuntimeError('no licence')")
    source = """
        from sandplug.provider import Provider, hookimpl

        class Whole(Provider):
            name = "whole"

        @hookimpl
        def sandplug_providers():
            return [Whole]
    """
    (tmp_path / "whole_plugin.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    assert {"whole", "broken"} <= set(provider_names())
    assert "whole_plugin" not in sys.modules
    assert load_provider("whole").name == "whole"
    with pytest.raises(ConfigError, match="failed to load.*no licence"):
        open_sandbox("broken")
