"""Engines, templates and snapshots: shared, reused and never hidden."""

import concurrent.futures

import pytest
from click.testing import CliRunner

import sandplug
from sandplug import ConfigError, ProviderError, SandboxBusyError, create_sandbox, open_sandbox
from sandplug.testing.emulation import Fault
from sandplug_vertex import delete_resource, list_resources
from sandplug_vertex.__main__ import main
from tests.support.cloud_faults import wait_until

ENGINES = "reasoningEngines"
TEMPLATES = "sandboxEnvironmentTemplates"
SNAPSHOTS = "sandboxEnvironmentSnapshots"


def living(emulator, collection):
    return [each for each in emulator.control.living(collection) if each.state == "ACTIVE"]


def add_engine(emulator, **fields):
    parent = "projects/123456789012/locations/us-central1"
    name = emulator.control.create(parent, ENGINES, fields)["name"].partition("/operations")[0]
    wait_until(lambda: emulator.control.find(name).state == "ACTIVE")
    return name


def test_listing_creates_nothing(fresh):
    assert sandplug.list_sandboxes("vertex") == list_resources() == []
    assert not fresh.faults.count("^POST")


def test_concurrent_sandboxes_share_one_engine_and_one_template(fresh):
    def use(_):
        with create_sandbox("vertex") as sb:
            return sb.execute("echo hi").output

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(4))) == ["hi\n"] * 4
    assert [fresh.faults.count(f"^POST .*/{each}$") for each in (ENGINES, TEMPLATES)] == [1, 1]


def test_a_template_is_reused_only_for_the_same_settings(fresh):
    sized = "cpu=0.5&memory=1GiB&network=on&warm_pool=0"
    for options in ("", "network=off&ttl=5m&env.A=1", sized, sized.replace("1GiB", "1024m")):
        open_sandbox(f"vertex?{options}").close()
    plain, large = (each.fields for each in living(fresh, TEMPLATES))
    # A stored format: under another name, users' templates would be left unused.
    assert large["displayName"] == "sandplug-shell-e22e8c71241c1fc4"
    assert plain["warmPoolConfig"] == {"targetInstanceCount": 1}
    assert plain["egressControlConfig"] == {"internetAccess": False}
    assert large["egressControlConfig"] == {"internetAccess": True}
    assert large["warmPoolConfig"] == {"targetInstanceCount": 0}
    sizes = {"cpu": "500m", "memory": "1024Mi"}
    assert large["defaultContainerEnvironment"]["resources"] == {"requests": sizes, "limits": sizes}


def test_a_template_is_reused_although_listings_hide_its_name(fresh):
    fresh.behaviour.lists_template_names = False
    for _ in range(2):
        open_sandbox("vertex").close()
    assert fresh.faults.count(f"^POST .*/{TEMPLATES}$") == 1
    assert [each.kind for each in list_resources()] == ["template", "engine"]


def test_reap_deletes_the_templates_that_nothing_needs(fresh):
    def pools():
        return [
            each.fields["warmPoolConfig"]["targetInstanceCount"]
            for each in living(fresh, TEMPLATES)
        ]

    with create_sandbox("vertex") as sb:
        for size in (2, 3):
            open_sandbox("vertex", warm_pool=size).close()
        sandplug.reap("vertex?warm_pool=3")
        assert pools() == [1, 3]
        snapshot = sb.snapshot()
    sandplug.reap("vertex")
    assert pools() == [1, 3]
    sandplug.delete_snapshot("vertex", snapshot.rpartition("/")[2])
    sandplug.reap("vertex")
    assert pools() == []


def test_a_create_survives_the_reaping_of_its_template(fresh, monkeypatch):
    create = fresh.control.create

    def reap_first(parent, collection, body):
        if template := body.get("sandboxEnvironmentTemplate"):
            monkeypatch.setattr(fresh.control, "create", create)
            fresh.control.delete(fresh.control.find(template), {})
        return create(parent, collection, body)

    monkeypatch.setattr(fresh.control, "create", reap_first)
    open_sandbox("vertex").close()
    assert fresh.faults.count(f"^POST .*/{TEMPLATES}$") == 2


def test_a_template_of_ones_own_is_used_listed_and_deleted_only_on_request(fresh):
    engine = add_engine(fresh, displayName="theirs")
    shell = {"defaultContainerCategory": "DEFAULT_CONTAINER_CATEGORY_SHELL_SANDBOX"}
    fresh.control.create(
        engine, TEMPLATES, {"displayName": "a", "defaultContainerEnvironment": shell}
    )
    wait_until(lambda: living(fresh, TEMPLATES))
    (template,) = [each.name for each in list_resources(foreign=True)]
    for spec, cause in [("", "Set engine"), ("cpu=2", "fixes cpu"), ("kind=browser", "kind=shell")]:
        with pytest.raises(ConfigError, match=cause):
            open_sandbox(f"vertex?{spec}", template=template)
    short = {"engine": engine.split("/", 4)[4], "template": template.rpartition("/")[2]}
    with create_sandbox("vertex", keep=True, **short) as sb:
        assert sb.native.describe().sandbox_environment_template == template
    for name in (sb.id.split("/", 4)[4], sb.id.split("/", 6)[6], sb.id.rpartition("/")[2]):
        with create_sandbox(f"vertex://{name}", engine=engine) as again:
            assert again.id == sb.id
    names = CliRunner().invoke(main, ["ls", "--foreign"]).output.split()
    assert names == [sb.id, template]
    delete_resource(sb.id, foreign=True)
    sandplug.reap("vertex", engine=engine)
    assert "did not make" in CliRunner().invoke(main, ["rm", template]).output
    assert CliRunner().invoke(main, ["rm", "--foreign", template]).exit_code == 0
    assert not list_resources(foreign=True)


def test_a_full_quota_is_told_from_a_limit_on_the_rate(tuned):
    tuned.behaviour.most_sandboxes = 0
    with pytest.raises(sandplug.QuotaExceededError):
        open_sandbox("vertex?kind=code")
    tuned.behaviour.most_sandboxes = 10
    with create_sandbox("vertex?kind=code") as sb:
        fault = tuned.faults.add(Fault(":execute", status=429, times=3))
        assert sb.run_code("runs = globals().get('runs', 0) + 1; runs").value == "1"
        assert fault.times == 0


def test_a_failed_or_deleted_template_is_not_used_again(fresh):
    fresh.behaviour.failing.add(TEMPLATES)
    with pytest.raises(ProviderError, match="create a template.*no capacity"):
        open_sandbox("vertex")
    assert [each.kind for each in list_resources()] == ["template", "engine"]
    fresh.behaviour.failing.clear()
    with create_sandbox("vertex"):
        fresh.behaviour.operation_seconds = 0.5  # Its deletion is then still under way below.
    delete_resource(living(fresh, TEMPLATES)[0].name)
    open_sandbox("vertex").close()
    assert fresh.faults.count(f"^POST .*/{TEMPLATES}$") == 3


@pytest.mark.parametrize("collection", [ENGINES, TEMPLATES])
def test_a_lost_reply_makes_no_second_one(fresh, collection):
    fault = fresh.faults.add(Fault(f"^POST .*/{collection}$", after=True))
    open_sandbox("vertex").close()
    assert (fault.times, len(living(fresh, collection))) == (0, 1)


def test_the_loser_of_a_race_for_the_engine_deletes_its_own(fresh, monkeypatch):
    create, rival = fresh.control.create, []

    def lose_the_race(*arguments):
        monkeypatch.setattr(fresh.control, "create", create)
        rival.append(add_engine(fresh, displayName="sandplug", labels={"sandplug": "1"}))
        return create(*arguments)

    monkeypatch.setattr(fresh.control, "create", lose_the_race)
    with create_sandbox("vertex") as sb:
        assert sb.id.startswith(rival[0])
    assert [each.name for each in living(fresh, ENGINES)] == rival


def test_a_given_engine_is_used_and_never_deleted(fresh):
    theirs = add_engine(fresh, displayName="sandplug")  # Ours has a label too.
    for engine in (
        theirs,
        theirs.rpartition("/")[2],
        theirs.replace("123456789012", fresh.project),
    ):
        with create_sandbox("vertex", engine=engine) as sb:
            assert [each.id for each in sandplug.list_sandboxes("vertex", engine=engine)] == [sb.id]
            assert sb.id.startswith(theirs)
    assert list_resources() == []
    assert [each.kind for each in list_resources(engine=theirs)] == ["template"]
    with pytest.raises(ConfigError, match="did not make"):
        delete_resource(theirs)
    with pytest.raises(ConfigError, match="no engine 404"):
        open_sandbox("vertex?engine=404")
    assert len(living(fresh, ENGINES)) == 1


def test_all_that_we_made_is_listed_and_can_be_deleted_once_unused(fresh):
    fresh.page_size = 1
    with create_sandbox("vertex") as sb:
        sb.snapshot()
        sb.snapshot()
        *snapshots, template, engine = list_resources()
        assert [each.kind for each in snapshots] == ["snapshot"] * 2
        for used in (template, engine):
            with pytest.raises(SandboxBusyError, match=sb.id):
                delete_resource(used.name)
    names = CliRunner().invoke(main, ["ls"]).output.split()
    assert names == [each.name for each in (*snapshots, template, engine)]
    refused = CliRunner().invoke(main, ["rm", engine.name])
    assert refused.exit_code == 1 and "is in use" in refused.output
    for _ in range(2):
        assert CliRunner().invoke(main, ["rm", *names]).exit_code == 0
    assert {each.state for each in fresh.control.records.values()} == {"DELETED"}


def test_a_snapshot_restores_only_as_what_it_was(tuned):
    with create_sandbox("vertex?snapshot_ttl=2h") as sb:
        sb.write("note", "kept")
        tuned.faults.add(Fault(":snapshot$", after=True))
        snapshot = sb.snapshot()
    wait_until(lambda: living(tuned, SNAPSHOTS))  # Only the lost reply named its operation.
    (record,) = living(tuned, SNAPSHOTS)
    assert (record.name, round(record.expires - record.created, -2)) == (snapshot, 7200)
    with create_sandbox("vertex", snapshot=snapshot) as sb:
        assert sb.read("note").text == "kept"
    with pytest.raises(ConfigError, match="kind=shell"):
        open_sandbox("vertex?kind=browser", snapshot=snapshot)
    with pytest.raises(ConfigError, match="another engine"):
        open_sandbox("vertex", snapshot=snapshot, engine=add_engine(tuned, displayName="theirs"))
    sandplug.delete_snapshot("vertex", snapshot)
    with pytest.raises(ConfigError, match="was deleted"):
        open_sandbox("vertex", snapshot=snapshot)


def test_a_snapshot_of_someone_elses_is_left_alone(emulator):
    with create_sandbox("vertex") as sb:
        theirs = sb.native.client.sandboxes.snapshots.create(
            source_sandbox_environment_name=sb.id, config={"display_name": "theirs"}
        ).response.name
    assert theirs not in [each.id for each in sandplug.list_snapshots("vertex")]
    for delete in (delete_resource, lambda name: sandplug.delete_snapshot("vertex", name)):
        with pytest.raises(ConfigError, match="did not make"):
            delete(theirs)
    emulator.control.delete(emulator.control.find(theirs), {})
