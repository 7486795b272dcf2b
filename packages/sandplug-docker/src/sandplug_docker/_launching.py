"""Creates and starts a container."""

from __future__ import annotations

import contextlib
from typing import Any

from sandplug import ConfigError, ProviderError, SandboxError, UnsupportedError
from sandplug.provider import Gateway, Launch

from . import _archives, _building, _containers, _filtering, _images, _scripts
from ._containers import Record, Settings
from ._engine import Engine, EngineError, Place
from ._options import DEFAULT_IMAGE, DockerOptions

_LIMITS = {"cpu": "NanoCpus", "memory": "Memory", "processes": "PidsLimit"}
_FOR_PACKAGE_MANAGERS = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID")
_INHERITED = {*_LIMITS, "cap_add", "hidden_env", "ports", "runtime", "ttl", "volumes"}


def start_container(engine: Engine, options: DockerOptions, launch: Launch) -> str:
    """Returns the id. If this fails, no container is left."""
    with Gateway(options, keep=launch.keep) as gateway:
        runtime = _choose_runtime(engine.call("GET", "/info"), options.runtime)
        if gateway.is_needed:
            _filtering.check_possible(engine, runtime)
        image = _obtain_image(engine, options)
        config = image.get("Config") or {}
        image_folder = (config.get("WorkingDir") or "").rstrip("/")
        record = Record(
            user=options.user or config.get("User") or "0",
            workdir=options.workdir or image_folder or "/workspace",
            runtime=runtime,
            labels=[*launch.labels],
        )
        spec = _specify(options, image["Id"], launch, record, gateway)
        name = _containers.name_for(launch.mark, options.ttl)
        try:
            fresh = [path for path, each in options.volumes.items() if _is_missing(engine, each)]
            container: str = _create(engine, name, spec)[:12]
            _check_limits(engine, container, spec, options)
            _prepare_files(engine, container, record, fresh)
            engine.call("POST", f"/containers/{container}/start")
            if options.user:
                _check_user(engine, container, options.user)
            if gateway.is_needed:
                _filtering.connect(engine, container, gateway)
        except BaseException:
            # By name, as the reply that held the id may be what was lost.
            with contextlib.suppress(SandboxError):
                _containers.remove(engine, name)
            raise
    return container


def _obtain_image(engine: Engine, options: DockerOptions) -> dict[str, Any]:
    if options.dockerfile:
        return _building.build(engine, options.dockerfile)
    if options.snapshot:
        base = options.image if "image" in options.model_fields_set else None
        return _images.find_snapshot(engine, options.snapshot, base)
    return _images.obtain(engine, options.image or DEFAULT_IMAGE)


def _is_missing(engine: Engine, volume: str) -> bool:
    try:
        engine.call("GET", f"/volumes/{volume}")
    except EngineError as error:
        if error.status != 404:
            raise
        return True
    return False


def _choose_runtime(info: dict[str, Any], asked: str | None) -> str:
    if info.get("OSType") != "linux":
        raise UnsupportedError("This engine does not run Linux containers. Switch it to those.")
    default: str = info.get("DefaultRuntime") or "runc"
    if "BuildahVersion" in info and asked not in (None, default):
        raise ConfigError(
            f"Podman's Docker API would ignore runtime={asked} and use {default}. Start the "
            f"service as `podman --runtime {asked} system service`."
        )
    return asked or default


def _specify(
    options: DockerOptions, image_id: str, launch: Launch, record: Record, gateway: Gateway
) -> dict[str, Any]:
    is_bridged = options.network is True and not gateway.is_needed
    ports = [f"{port}/tcp" for port in options.ports] if is_bridged else []
    is_root = record.user.partition(":")[0] in ("0", "root")
    is_default = is_root and "cap_add" not in options.model_fields_set
    capabilities = _FOR_PACKAGE_MANAGERS if is_default else options.cap_add
    # As the container's own user is not root, Docker gives root its capabilities only as new ones.
    gains = capabilities and is_root
    inherited = options.model_dump(mode="json", include=_INHERITED & options.model_fields_set)
    settings = Settings(inherited | {"network": gateway.hosts}, gateway.env, gateway.is_needed)
    return {
        "Image": image_id,
        "Entrypoint": _scripts.argv("timer"),
        "Cmd": [_scripts.seconds(options.ttl)],
        "User": _scripts.TIMER_USER,
        "Labels": {**launch.labels, **record.as_label(), **settings.as_label(launch.mark)},
        "StopSignal": "SIGKILL",
        "Healthcheck": {"Test": ["NONE"]},
        "ExposedPorts": {port: {} for port in ports},
        "HostConfig": {
            "Init": True,
            "AutoRemove": True,
            "CapDrop": ["ALL"],
            "CapAdd": capabilities,
            "SecurityOpt": [] if gains else ["no-new-privileges"],
            "NetworkMode": "bridge" if is_bridged else "none",
            "PortBindings": {port: [{"HostIp": "127.0.0.1", "HostPort": ""}] for port in ports},
            "NanoCpus": round((options.cpu or 0) * 100) * 10**7,
            "Memory": options.memory or 0,
            "MemorySwap": options.memory or 0,
            "PidsLimit": options.processes,
            "Mounts": [
                {
                    "Type": "volume",
                    "Source": name,
                    "Target": path,
                    "VolumeOptions": {"NoCopy": True},
                }
                for path, name in options.volumes.items()
            ],
            "Runtime": options.runtime or "",
        },
    }


def _create(engine: Engine, name: str, spec: dict[str, Any]) -> Any:
    try:
        return engine.call("POST", "/containers/create", spec, name=name)["Id"]
    except EngineError as error:
        if error.status == 400:
            raise ConfigError(str(error)) from error
        raise


def _check_limits(
    engine: Engine, container: str, spec: dict[str, Any], options: DockerOptions
) -> None:
    """An engine that lacks a cgroup controller drops the limit, with at most a warning."""
    asked = [name for name in _LIMITS if name in options.model_fields_set]
    if not asked:
        return
    if not (found := _containers.inspect(engine, container)):
        raise ProviderError("The new container was removed before it started.", retryable=True)
    for name in asked:
        if spec["HostConfig"][_LIMITS[name]] and not found["HostConfig"].get(_LIMITS[name]):
            raise ConfigError(
                f"This engine cannot limit {name}: it lacks the cgroup controller. "
                "A rootless engine needs cgroup v2 with delegation."
            )


def _prepare_files(engine: Engine, container: str, record: Record, fresh: list[str]) -> None:
    if not _archives.exists(engine, container, "/bin/sh"):
        raise ConfigError("The image has no /bin/sh. Use one with BusyBox or GNU tools.")
    # Podman makes / read-only by its mode, which binds a root without capabilities.
    _archives.put_folder(engine, container, "/", 0o755)
    # Open to all, as a user's number is not known from outside.
    for volume in fresh:
        _archives.put_folder(engine, container, volume, 0o777)
    if not _archives.exists(engine, container, record.workdir):
        _archives.put_folder(engine, container, record.workdir, 0o777)


def _check_user(engine: Engine, container: str, user: str) -> None:
    """The engine looks a user up only when a program starts."""
    try:
        output = engine.output_of(Place(container, user), ["/bin/sh", "-c", ":"])
        said = output.decode(errors="replace")
    except EngineError as error:
        said = str(error)
    if "unable to find" in said.lower():
        raise ConfigError(f"The image has no user {user}. Name one that it has, or give a number.")
