"""Runs Harbor's tasks, such as Terminal-Bench and SWE-bench, on any provider.

harbor run -p TASK -a oracle -e sandplug.integrations.harbor:SandplugEnvironment --ek spec=local
"""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path
from typing import Any

from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.trial.config import ResourceMode
from pydantic import Field

from .. import ConfigError, Sandbox, UnsupportedError, aopen_sandbox

__all__ = ["SandplugEnvironment"]

_MAX_OUTPUT = 2**29


class _Options(EnvironmentOptions):  # type: ignore[misc]
    spec: str | None = Field(
        None, description="A config string. By default $SANDPLUG_SANDBOX, or else local."
    )


class SandplugEnvironment(BaseEnvironment):  # type: ignore[misc]
    """One sandbox for each trial, made from the task's image or Dockerfile.

    The option `spec` is a config string. The task's image, limits and network policy go on top of
    it, and what the provider cannot honour raises `ConfigError` at the start.
    """

    options_model = _Options
    _sandbox: Sandbox | None = None

    @staticmethod
    def type() -> str:
        return "sandplug"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def sandbox(self) -> Sandbox:
        """The trial's sandbox, between `start` and `stop`."""
        if self._sandbox is None:
            raise RuntimeError("The environment is not running: call start() first.")
        return self._sandbox

    def _validate_definition(self) -> None:
        if (self.environment_dir / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"{self.environment_name} has a {definition.COMPOSE_FILE_NAME}, and a sandbox is "
                "one container. Give the task a Dockerfile or a docker_image alone."
            )
        definition.require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )

    async def start(self, force_build: bool) -> None:
        if self._host_mounts:
            raise ValueError(
                "Harbor's mounts are not supported. Put mounts or volumes in the spec."
            )
        spec = self.options.spec or os.environ.get("SANDPLUG_SANDBOX", "").strip() or "local"
        options = self._source(force_build) | self._network(spec) | self._limits()
        self._sandbox = await self._open(spec, options | {"workdir": self.task_env_config.workdir})
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made and made.return_code:
            raise RuntimeError(f"Harbor's folders could not be made: {made.stderr}")
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        """The sandbox always ends, as a container of Harbor's own does. Built images stay."""
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.aclose()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: float | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        result = await self.sandbox.arun(
            command,
            cwd=cwd or None,
            env=self._merge_env(env),
            timeout=timeout_sec or 0,
            user=None if user is None else str(user),
            max_output=_MAX_OUTPUT,
        )
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        stdout, stderr = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
        if emit := self._output_callback():
            for text, stream in ((stdout, "stdout"), (stderr, "stderr")):
                if text:
                    await emit(text, stream)
        return ExecResult(stdout=stdout, stderr=stderr, return_code=result.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._upload(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._download(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._download(source_dir, target_dir)

    def _source(self, force_build: bool) -> dict[str, Any]:
        image = self.task_env_config.docker_image
        if definition.should_use_prebuilt_docker_image(
            self.environment_dir, docker_image=image, force_build=force_build
        ):
            return {"image": image}
        return {"dockerfile": self.environment_dir / definition.DOCKERFILE_NAME}

    def _network(self, spec: str) -> dict[str, Any]:
        """A task that may reach anything does not lift a restriction of the spec's."""
        if not self._network_is_public:
            return {"network": list(self.network_policy.allowed_hosts) or False}
        return {} if re.search(r"[?&]\s*network\s*=", spec, re.I) else {"network": True}

    def _limits(self) -> dict[str, Any]:
        megabytes = self._effective_memory_mb
        return {"cpu": self._effective_cpus, "memory": megabytes and f"{megabytes}MiB"}

    async def _open(self, spec: str, options: dict[str, Any]) -> Sandbox:
        """Under Harbor's default policy, a limit applies only where the provider has it."""
        try:
            return await aopen_sandbox(spec, **options)
        except (ConfigError, UnsupportedError) as error:
            refused = [
                name
                for name in ("cpu", "memory")
                if options[name] and self._resource_mode(name) == ResourceMode.AUTO
                if re.search(rf"\b{name}\b", str(error))
            ]
            if not refused:
                raise
            self.logger.warning("The task runs without its %s limit: %s", refused[0], error)
        return await self._open(spec, options | {refused[0]: None})

    async def _upload(self, source: Path | str, target: str) -> None:
        """Harbor expects transfers to have root's rights, which the image's user may lack."""
        try:
            await self.sandbox.aupload(source, target)
        except PermissionError:
            staged = _temporary_path()
            await self.sandbox.aupload(source, staged)
            if os.path.isdir(source):
                folder, copy = target, 'cp -R "$1/." "$2"'
            else:
                folder, copy = posixpath.dirname(target) or ".", 'cp "$1" "$2"'
            try:
                await self._as_root(f'mkdir -p "$3" && {copy}', staged, target, folder)
            finally:
                await self.sandbox.aremove(staged, recursive=True)

    async def _download(self, source: str, target: Path | str) -> None:
        try:
            await self.sandbox.adownload(source, target)
        except PermissionError:
            staged = _temporary_path()
            try:
                # Not chown: root may have no capabilities.
                await self._as_root('cp -R "$1" "$2" && chmod -R a+rX "$2"', source, staged)
                await self.sandbox.adownload(staged, target)
            finally:
                await self._as_root('rm -rf "$1"', staged)

    async def _as_root(self, script: str, *words: str) -> None:
        await self.sandbox.arun(["sh", "-c", script, "sh", *words], user="root", check=True)


def _temporary_path() -> str:
    return f"/tmp/.sandplug-transfer.{os.urandom(8).hex()}"
