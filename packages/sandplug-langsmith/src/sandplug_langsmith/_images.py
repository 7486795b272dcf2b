"""The snapshot that `image` or `dockerfile` stands for, which is built on first use."""

from __future__ import annotations

import contextlib
import functools
import io
import os
from collections.abc import Callable, Mapping

from sandplug import ProviderError, SandboxError, SandboxGoneError
from sandplug.provider import BuildContext, retrying

from . import _snapshots
from ._api import Api, translated
from ._options import GIB, LangSmithOptions

_BUILDER_LABEL = "sandplug-builder"  # Holds the mark of the create that the build is for.
_BUILD_SECONDS = 3600
_FOLDER = "/var/tmp/sandplug-build"
_IMAGE = "sandplug-build:latest"


def snapshot_for(api: Api, options: LangSmithOptions, mark: str) -> str | None:
    machine = {"architecture": options.architecture, "fs_capacity_bytes": options.disk or 16 * GIB}
    if options.dockerfile:
        context = BuildContext(options.dockerfile)
        build = functools.partial(_build, api, context, machine, mark)
        return _snapshots.cached(api, (context.digest(), *machine.values()), build)
    if not options.image:
        return options.snapshot

    def pull(name: str) -> str:
        fields = {"name": name, "tag": "latest", "docker_image": options.image, **machine}
        return _snapshots.make(api, ("snapshots",), fields)

    return _snapshots.cached(api, (options.image, *machine.values()), pull)


def reap_builders(api: Api, is_orphan: Callable[[str], bool]) -> None:
    for view in list(api.listing("boxes", label=_BUILDER_LABEL)):
        if (mark := (view.get("labels") or {}).get(_BUILDER_LABEL)) and is_orphan(mark):
            with contextlib.suppress(SandboxGoneError):
                api.call("DELETE", "boxes", view["name"])


def _build(
    api: Api, context: BuildContext, machine: Mapping[str, object], mark: str, name: str
) -> str:
    """LangSmith has no builder: BuildKit runs in a sandbox, from which the image is exported.

    The SDK's method for this sends ignored files too, and its sandbox outlives a killed client.
    """
    from langsmith.sandbox import Sandbox
    from langsmith.sandbox._client import _make_dockerfile_build_command

    context.write_tar(archive := io.BytesIO())
    unpack = f"mkdir -p {_FOLDER}/context && tar -xf {_FOLDER}.tar -C {_FOLDER}/context || exit\n"
    command = unpack + _make_dockerfile_build_command(
        remote_context=f"{_FOLDER}/context",
        dockerfile_rel=context.path.name,
        image_ref=_IMAGE,
        buildkit_root=f"{_FOLDER}/root",
        buildkit_run=f"{_FOLDER}/run",
        build_args=None,
        target=None,
    )
    builder = f"sandplug-builder-{os.urandom(8).hex()}"
    fields = {
        "name": builder,
        "labels": {_BUILDER_LABEL: mark},
        "idle_ttl_seconds": 1800,
        "delete_after_stop_seconds": 60,
        "wait_for_ready": True,
        "timeout": 120,
        **{field: value for field, value in machine.items() if value},
    }
    try:
        view = api.call("POST", "boxes", json=fields, expect="name", timeout=150)
        with translated():
            box = Sandbox.from_dict(view, api.sdk, auto_delete=False)
            box.write(f"{_FOLDER}.tar", archive.getvalue(), timeout=_BUILD_SECONDS)
            done = box.run(command, timeout=_BUILD_SECONDS)
        if done.exit_code:
            log = (done.stdout + done.stderr)[-2000:].strip()
            raise ProviderError(f"LangSmith cannot build {context.path}:\n{log}")
        size = machine["fs_capacity_bytes"]
        export = {"name": name, "docker_image": _IMAGE, "fs_capacity_bytes": size}
        return _snapshots.make(api, ("boxes", builder, "snapshot"), export)
    finally:
        with contextlib.suppress(SandboxError):  # It also ends by itself.
            retrying(lambda: api.call("DELETE", "boxes", builder))
