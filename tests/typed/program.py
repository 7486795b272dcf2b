# pyright: strict, reportUnnecessaryTypeIgnoreComment=true
"""A user's program, which `nox -s types` checks with mypy and pyright. It is never run.

Each `type: ignore` marks a mistake that both must catch: they report one that hides nothing.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import assert_type

import sandplug
from sandplug import (
    CodeResult,
    ExecuteResponse,
    FileInfo,
    GrepMatch,
    Listing,
    Process,
    Sandbox,
    SandboxBackendProtocol,
    SandboxContext,
    SandboxInfo,
    SandboxPool,
    Sessions,
    create_sandbox,
    provider,
)


def greet(backend: SandboxBackendProtocol) -> str:
    return backend.execute("echo hello").output


def blocking() -> None:
    context: SandboxContext = create_sandbox("local", ttl="5m")
    with context as sb:
        greet(sb)
        assert_type(sb.execute("make", timeout=30, env={"A": "b"}), ExecuteResponse)
        assert_type(sb.run(["ls", "-l"], check=True).stdout, bytes)
        assert_type(sb.read(Path("a.txt")).text, str)
        assert_type(sb.edit("a.txt", "old", "new"), int)
        assert_type(sb.glob("**/*.py"), Listing[FileInfo])
        for match in sb.grep("needle"):
            assert_type(match, GrepMatch)
        assert_type(sb.spawn("serve"), Process)
        assert_type(sb.run_code("6 * 7"), CodeResult)
        with sb.fork() as child:
            assert_type(child, Sandbox)

        sb.execute("make", timeuot=30)  # type: ignore[call-arg]
        sb.write("a.txt", 42)  # type: ignore[arg-type]
        sb.exceute("make")  # type: ignore[attr-defined]

    with Sessions("local").lease("user", "thread") as leased:
        assert_type(leased, Sandbox)
    with SandboxPool("local", 2) as pool, pool.acquire() as pooled:
        assert_type(pooled, Sandbox)
    assert_type(sandplug.list_sandboxes("local"), list[SandboxInfo])
    print(sandplug.__version__.split("."))


async def awaiting() -> None:
    async with create_sandbox() as sb:
        assert_type(await sb.aexecute("make"), ExecuteResponse)
        assert_type(await sb.aread_bytes("a.txt"), bytes)
        assert_type(await sb.als(), Listing[FileInfo])
        await sb.read_bytes("a.txt")  # type: ignore[misc]


class AcmeOptions(provider.Options):
    region: str = "eu"


class AcmeConnection(provider.Connection, provider.SupportsExtend):
    def run(self, request: provider.Request) -> provider.Reply:
        return provider.Reply(request.command)

    def extend(self, ttl: float) -> None: ...

    def destroy(self) -> None: ...


class AcmeProvider(provider.Provider[AcmeOptions]):
    name = "acme"
    options_model = AcmeOptions

    def create(self, launch: provider.Launch) -> AcmeConnection:
        return self.attach(f"{self.options.region}-{launch.mark}")

    def attach(self, sandbox_id: str) -> AcmeConnection:
        return AcmeConnection()

    def list(self, labels: Mapping[str, str]) -> Iterable[SandboxInfo]:
        return []
