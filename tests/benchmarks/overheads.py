"""What `local` and the import cost, beside the bare things that they are made of."""

import asyncio
import os
import subprocess
import sys

from sandplug import create_sandbox
from tests.benchmarks.measuring import race
from tests.support.backends import tool

DEPENDENCIES = "import anyio, click, pluggy; from pydantic import BaseModel"


def bare_bubblewrap():
    links = [
        word
        for name in ("bin", "lib", "lib64")
        for word in ("--symlink", f"usr/{name}", f"/{name}")
    ]
    mounts = [
        "--ro-bind",
        "/usr",
        "/usr",
        *links,
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
    ]
    return subprocess.run([tool("bwrap"), "--unshare-all", *mounts, "sh", "-c", "true"]).returncode


def whole_life():
    with create_sandbox("local?engine=bwrap") as sandbox:
        return sandbox.execute("true").exit_code


def many(start):
    async def together():
        return await asyncio.gather(*(start() for _ in range(200)))

    return lambda: asyncio.run(together())


async def bare_sleep():
    process = await asyncio.create_subprocess_exec("bash", "-c", "sleep 1", stdout=subprocess.PIPE)
    await process.communicate()
    return process.returncode


def importing(statement):
    """With bytecode cached, as it is after an ordinary install."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return lambda: subprocess.run([sys.executable, "-c", statement], env=env).returncode


def measure():
    bash = [tool("bash"), "-c", "true"]
    with create_sandbox("local") as sandbox:

        async def our_sleep():
            return (await sandbox.aexecute("sleep 1")).exit_code

        return [
            race(
                '`execute("true")`, against `subprocess.run` of bash',
                lambda: sandbox.execute("true").exit_code,
                lambda: (
                    subprocess.run(bash, capture_output=True, env={"LANG": "C.UTF-8"}).returncode
                ),
                rounds=501,
                most=1.5,
            ),
            race(
                "create, run and destroy, against one bubblewrap launch",
                whole_life,
                bare_bubblewrap,
                most=4,
            ),
            race(
                '200 × `aexecute("sleep 1")`, against asyncio subprocesses',
                many(our_sleep),
                many(bare_sleep),
                rounds=3,
                most=1.5,
            ),
            race(
                "`import sandplug`, against importing its dependencies",
                importing("import sandplug"),
                importing(DEPENDENCIES),
                rounds=15,
                most=1.3,
            ),
            race(
                "`from sandplug import create_sandbox`, against the same",
                importing("from sandplug import create_sandbox"),
                importing(DEPENDENCIES),
                rounds=15,
                most=1.2,
            ),
        ]
