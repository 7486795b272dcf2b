"""Real trials with Harbor's oracle, and the environment class on its own."""

import asyncio
import socket

import pytest
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

from sandplug import ConfigError, list_sandboxes
from sandplug.integrations.harbor import SandplugEnvironment
from tests.evaluation.trials import copy_tasks, rewards, run_harbor, save_image
from tests.support.podman import IMAGE, podman_engine

SOLVED = {
    "total": {"reward": 1, "user": 1, "offline": 1, "memory": 1},
    "package": {"reward": 1},
    "fetch": {"reward": 1},
}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield save_image(folder)


@pytest.mark.long
def test_the_oracle_solves_each_task_on_local(tmp_path, image):
    copy_tasks(tmp_path, image, *SOLVED)
    assert rewards(run_harbor(tmp_path, "local", "-a", "oracle")) == SOLVED
    assert not list_sandboxes("local")


@pytest.mark.slow
def test_an_agent_that_does_nothing_earns_nothing(tmp_path, image):
    copy_tasks(tmp_path, image, *SOLVED)
    earned = rewards(run_harbor(tmp_path, "local", "-a", "nop"))
    assert {name: each["reward"] for name, each in earned.items()} == dict.fromkeys(SOLVED, 0)


@pytest.mark.slow
def test_the_oracle_solves_an_image_and_a_dockerfile_on_docker(tmp_path):
    names = ("total", "package")
    with podman_engine() as engine:
        copy_tasks(tmp_path, IMAGE, *names)
        assert rewards(run_harbor(tmp_path, "docker", "-a", "oracle")) == {
            name: SOLVED[name] for name in names
        }
        assert not engine.containers()


def environment(folder, image, spec="local", **keywords):
    config = EnvironmentConfig(docker_image=image)
    paths = TrialPaths(folder / "trial")
    return SandplugEnvironment(folder, "task", "session", paths, config, spec=spec, **keywords)


def test_exec_keeps_harbors_conventions(tmp_path, image):
    async def use(made):
        await made.start(force_build=False)
        try:
            script = "pwd; id -un; echo $A$B >&2; exit 3"
            result = await made.exec(script, cwd="/etc", env={"B": "b"}, user=1000)
            assert (result.stdout, result.stderr, result.return_code) == (
                "/etc\nagent\n",
                "ab\n",
                3,
            )
            with pytest.raises(RuntimeError, match="timed out"):
                await made.exec("sleep 60", timeout_sec=1)
            # The sandbox's own default does not apply.
            assert (await made.exec("sleep 3.5")).return_code == 0
        finally:
            await made.stop(delete=True)

    asyncio.run(use(environment(tmp_path, image, "local?timeout=3", persistent_env={"A": "a"})))


def test_a_public_task_does_not_lift_the_specs_restriction(tmp_path, image):
    async def reaches(spec, port):
        made = environment(tmp_path, image, spec)
        await made.start(force_build=False)
        try:
            return (await made.exec(f"nc 127.0.0.1 {port} -e true")).return_code == 0
        finally:
            await made.stop(delete=True)

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert asyncio.run(reaches("local", port))
        assert not asyncio.run(reaches("local?network=off", port))


def test_what_cannot_be_honoured_is_refused(tmp_path, image):
    offline = environment(
        tmp_path, image, "host", network_policy=NetworkPolicy(network_mode="no-network")
    )
    with pytest.raises(ConfigError, match="image, network"):
        asyncio.run(offline.start(force_build=False))
    asyncio.run(offline.stop(delete=True))
    with pytest.raises(RuntimeError, match="GPU"):
        environment(tmp_path, image, override_gpus=1)
    with pytest.raises(ValueError, match="Unknown option 'sepc'"):
        environment(tmp_path, image, sepc="local")
    (tmp_path / "docker-compose.yaml").touch()
    with pytest.raises(ValueError, match="one container"):
        environment(tmp_path, image)
