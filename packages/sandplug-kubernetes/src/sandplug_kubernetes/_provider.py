"""The `kubernetes` provider."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping

from sandplug import SandboxError, SandboxGoneError, SandboxInfo
from sandplug.provider import MARK_LABEL, Connection, Launch, Provider

from . import _status, _timers
from ._api import Api
from ._connection import CAPABILITIES, PodConnection
from ._launching import Start, launch_pod
from ._manifests import POD_LABEL
from ._options import KubernetesOptions
from ._timers import Timer

_NAME = re.compile(r"sandplug-[0-9a-f]{16}")


class KubernetesProvider(Provider[KubernetesOptions]):
    """Pods on a Kubernetes cluster."""

    name = "kubernetes"
    options_model = KubernetesOptions
    capabilities = CAPABILITIES

    def __init__(self, options: KubernetesOptions) -> None:
        super().__init__(options)
        self._started: dict[str, Start] = {}

    @functools.cached_property
    def _api(self) -> Api:
        return Api(self.options.context, self.options.namespace)

    @property
    def location(self) -> Mapping[str, str]:
        return self._api.location

    def create(self, launch: Launch) -> Connection:
        start = launch_pod(self._api, self.options, launch)
        self._started[start.name] = start
        return self.attach(start.name)

    def attach(self, sandbox_id: str) -> Connection:
        timer = _timers.find(self._api, sandbox_id) if _NAME.fullmatch(sandbox_id) else None
        if not timer:
            raise SandboxGoneError(
                f"The namespace {self._api.namespace} has no sandbox {sandbox_id}."
            )
        if timer.has_ended:
            raise _status.gone(sandbox_id, None, expired=True)
        start = self._started.get(sandbox_id)
        if not start:  # Of a pod that we have launched, `prepare` tells what went wrong.
            pod = self._api.find("pods", sandbox_id)
            if not pod or _status.has_ended(pod):
                raise _status.gone(sandbox_id, pod, expired=False)
        return PodConnection(self._api, timer, start)

    def list(self, labels: Mapping[str, str]) -> Iterator[SandboxInfo]:
        ours = [f"{key}={value}" for key, value in labels.items() if key.startswith("sandplug")]
        selector = ",".join([POD_LABEL, *ours])
        pods = self._api.list("pods", labelSelector=selector)
        living = {pod["metadata"]["name"] for pod in pods if not _status.has_ended(pod)}
        for job in self._api.list("jobs", labelSelector=selector):
            timer = Timer.parse(job)
            if timer and not timer.has_ended and timer.name in living:
                yield SandboxInfo(
                    timer.name,
                    mark=timer.mark,
                    state="running" if timer.record.workdir else "starting",
                    created=timer.created,
                    expires=timer.expires,
                    labels=timer.record.labels,
                )

    def reap_resources(self, is_orphan: Callable[[str], bool]) -> None:
        """The timers of pods that have ended, and those pods."""
        for job in list(self._api.list("jobs", labelSelector=f"{POD_LABEL},{MARK_LABEL}")):
            labels = job["metadata"]["labels"]
            if is_orphan(labels[MARK_LABEL]):
                _timers.remove(self._api, labels[POD_LABEL])

    def diagnose(self) -> Iterator[tuple[bool, str]]:
        try:
            api = self._api
        except SandboxError as error:
            yield False, str(error)
        else:
            yield True, f"will use the namespace {api.namespace} at {api.server}, not contacted"
