"""Providers that each have one flaw. Those that leak or run amok do so inside `local`.

Every `broken_*.py` beside this file adds more, with `breaks`.
"""

import asyncio
import contextlib
import dataclasses
import importlib
import os
import re
import threading
import time
from pathlib import Path

from sandplug import Capabilities, ProviderError, SandboxGoneError
from sandplug._local.connection import KeeperConnection
from sandplug._local.providers import HostProvider, LocalProvider
from sandplug.provider import Connection, Limits, Reply, Request, hookimpl

FLAWED = {}


def breaks(rule, saying, **settings):
    """Registers a provider, or a connection, as failing `rule` with a message that has `saying`.

    `settings` shorten the wait for what will never happen.
    """

    def register(cls):
        name = re.sub(r"\B([A-Z])", r"-\1", cls.__name__).lower()
        if issubclass(cls, Connection):
            cls = type(cls.__name__, (Sound,), {"connection_class": cls})
        cls.name, cls.rule, cls.saying, cls.settings = name, rule, saying, settings
        FLAWED[name] = cls
        return cls

    return register


@hookimpl
def sandplug_providers():
    return [Sound, SoundRemote, *FLAWED.values()]


class Native(KeeperConnection):
    """Controls processes itself. `altered` may change each job."""

    def altered(self, job):
        return job

    def run_job(self, job):
        return super().run_job(self.altered(job))


class Remote(Connection):
    """Like a cloud service: text only, and no process control, so the core's wrapper runs."""

    limits = Limits(reply_bytes=2**20)

    def __init__(self, keeper):
        self.keeper, self.id, self.workdir = keeper, keeper.id, keeper.workdir

    def run(self, request):
        return Reply(self.keeper.run(request).output.decode(errors="replace"))

    def extend(self, ttl):
        self.keeper.extend(ttl)

    def destroy(self):
        self.keeper.destroy()

    def close(self):
        self.keeper.close()


class Sound(LocalProvider):
    name = "sound"
    connection_class = Native

    def create(self, launch):
        return self.flawed(super().create(launch))

    def attach(self, sandbox_id):
        return self.flawed(super().attach(sandbox_id))

    def flawed(self, connection):
        if issubclass(self.connection_class, Remote):
            return self.connection_class(connection)
        connection.__class__ = self.connection_class
        return connection

    def override(self, **options):
        self.options = self.options.model_copy(update=options)


class SoundRemote(Sound):
    name = "sound-remote"
    connection_class = Remote


def declaring(**changes):
    return dataclasses.replace(LocalProvider.capabilities, **changes)


@breaks(
    "a_timeout_kills_the_command_and_its_children", "are killed", patience=2, long_sleep="sleep 100"
)
class LeaksChildren(Native):
    def run_job(self, job):
        if not job.timeout or job.timeout > 60:
            return super().run_job(job)
        threading.Thread(target=self.run_on, args=(job,), daemon=True).start()
        time.sleep(job.timeout)
        return None

    def run_on(self, job):
        with contextlib.suppress(SandboxGoneError):
            super().run_job(dataclasses.replace(job, timeout=None))


@breaks("a_failure_is_a_result_with_its_exit_code", "0 != 3")
class DropsExitCodes(Native):
    def run_job(self, job):
        return super().run_job(job) and 0


@breaks("exit_124_is_not_a_timeout", "True != False")
class TakesExit124ForATimeout(Native):
    def run_job(self, job):
        code = super().run_job(job)
        return None if code == 124 else code


@breaks("run_reports_a_timeout", "waited for the sleep", patience=0.5)
class IgnoresTimeouts(Native):
    def altered(self, job):
        return dataclasses.replace(job, timeout=None)


@breaks("a_command_runs_once", r"x\nx\n")
class RunsTwice(Native):
    def run_job(self, job):
        super().run_job(job)
        return super().run_job(job)


@breaks("long_output_arrives_whole", "got 30000")
class ClipsOutputSilently(Native):
    def run_job(self, job):
        output = bytearray()
        code = super().run_job(dataclasses.replace(job, on_stdout=output.extend))
        job.on_stdout(bytes(output[:30_000]))
        return code


@breaks("both_streams_come_in_the_order_written", r"1\n3\n2\n")
class AppendsStderr(Native):
    def run_job(self, job):
        errors = bytearray()
        code = super().run_job(dataclasses.replace(job, on_stderr=errors.extend))
        job.on_stdout(bytes(errors))
        return code


@breaks("white_space_is_neither_added_nor_stripped", "'x'")
class StripsOutput(Native):
    def altered(self, job):
        return dataclasses.replace(job, on_stdout=lambda data: job.on_stdout(data.strip()))


@breaks("stdin_takes_text", "assert ''")
class DropsStdin(Native):
    def altered(self, job):
        return dataclasses.replace(job, stdin=b"")


@breaks("stdin_is_at_its_end_unless_given", "'for the caller' != ''")
class HandsOverTheCallersStdin(Native):
    def altered(self, job):
        return dataclasses.replace(job, stdin=os.read(0, 100)) if job.command == "cat" else job


@breaks("an_argument_list_is_never_shell_code", "AssertionError")
class JoinsArguments(Native):
    def altered(self, job):
        if job.command[0] != "printf":
            return job
        return dataclasses.replace(job, command=" ".join(job.command))


@breaks("no_variable_of_the_caller_enters_the_sandbox", "CONTRACT_SECRET")
class PassesOnTheHostsVariables(Native):
    def altered(self, job):
        ours = {name: value for name, value in os.environ.items() if name.startswith("CONTRACT")}
        return dataclasses.replace(job, env={**ours, **job.env})


@breaks("a_background_job_returns_at_once_and_lives_on", "waited for the sleep", patience=0.5)
class WaitsForBackgroundJobs(Native):
    def altered(self, job):
        if not isinstance(job.command, str):
            return job
        return dataclasses.replace(job, command=f"{job.command}\nwait")


@breaks("commands_from_threads_overlap_and_keep_their_own_output", "'' != '", patience=0.5)
class RunsOneCommandAtATime(Native):
    lock = threading.Lock()

    def run_job(self, job):
        with self.lock:
            return super().run_job(job)


@breaks("a_waiting_command_leaves_the_loop_free and asyncio", "99 == 0", patience=0.5)
class BlocksTheEventLoop(Native):
    async def arun_job(self, job):
        return self.run_job(job)


@breaks("async_commands_give_the_same_results and trio", "no running event loop")
class WorksOnAsyncioAlone(Native):
    async def arun_job(self, job):
        return await asyncio.to_thread(self.run_job, job)


@breaks("the_longest_declared_reply_arrives_whole", "assert 389 ==")
class ClipsRepliesSilently(Remote):
    def run(self, request):
        return Reply(super().run(request).output[:30_000])


@breaks("the_longest_declared_command_runs", "too long")
class TakesShorterCommandsThanDeclared(Remote):
    def run(self, request):
        return Reply("too long") if len(request.command) > 32_000 else super().run(request)


@breaks("a_request_that_fails_still_gives_its_output", "exited with code 1")
class RaisesForAnExitCode(Remote):
    def run(self, request):
        reply = super().run(dataclasses.replace(request, command=f"({request.command}) || echo !"))
        if reply.output.endswith("!\n"):
            raise ProviderError("The command exited with code 1.")
        return reply


@breaks("a_command_whose_reply_is_lost_runs_once", "OutcomeUnknownError")
class ForgetsClaims(Remote):
    def run(self, request):
        command = f"export TMPDIR=$(mktemp -d); {request.command}"
        return super().run(dataclasses.replace(request, command=command))


@breaks("a_file_of_many_pieces_goes_both_ways", "from position")
class DownloadsAsText(Remote):
    def put_file(self, path, data):
        request = Request(timeout=60, command=f"cat >'{path}'", stdin=data)
        self.keeper.run(request)

    def get_file(self, path, limit):
        request = Request(timeout=60, command=f"tr '\\r' '\\n' <'{path}'")
        return self.keeper.run(request).output


@breaks("leaving_the_block_destroys_the_sandbox", "leaves the listing", patience=0.5)
class LeavesTheSandboxBehind(Native):
    def destroy(self):
        pass


@breaks("leaving_an_attached_block_only_disconnects", "SandboxGoneError")
class DestroysOnClose(Native):
    def close(self):
        self.destroy()


@breaks("a_sandbox_that_dies_under_its_handle_is_reported_gone", "ProviderError")
class CannotTellThatASandboxIsGone(Native):
    def run_job(self, job):
        try:
            return super().run_job(job)
        except SandboxGoneError:
            raise ProviderError("HTTP 404") from None


@breaks("an_extended_sandbox_outlives_its_first_ttl", "SandboxGoneError", short_ttl=1)
class ExtendsNothing(Native):
    def extend(self, ttl):
        pass


@breaks("an_endpoint_reaches_a_server_in_the_sandbox", "serves the page", patience=0.5)
class ExposesTheWrongPort(Native):
    def endpoint(self, port):
        return super().endpoint(port + 1)


@breaks("no_secret_shows_in_the_uri_or_repr", "CONTRACT_SECRET")
class PutsASecretInTheUri(Native):
    @property
    def location(self):
        return {"key": os.environ["CONTRACT_SECRET"]}


@breaks("network_off_reaches_nothing_outside", "assert not True")
class IgnoresTheNetworkOption(Sound):
    def create(self, launch):
        self.override(network=True)
        return super().create(launch)


@breaks("a_forgotten_sandbox_ends_at_its_ttl", "leaves the listing", patience=0.5, short_ttl=1)
class IgnoresTheTtl(Sound):
    def create(self, launch):
        self.override(ttl=120)
        return super().create(launch)


@breaks("a_snapshot_starts_a_sandbox_with_the_files_of_its_moment", "No such file")
class IgnoresTheSnapshotOption(Sound):
    def create(self, launch):
        self.override(snapshot=None)
        return super().create(launch)


@breaks("cpu_and_memory_are_used_to_create_the_sandbox", "'cpu'")
class IgnoresTheCpuOption(HostProvider):
    capabilities = dataclasses.replace(HostProvider.capabilities, options=frozenset({"cpu"}))


@breaks("an_image_that_cannot_exist_is_refused", "DID NOT RAISE")
class IgnoresTheImageOption(Sound):
    capabilities = declaring(options=frozenset({"image"}))

    def create(self, launch):
        self.override(image=None)
        return super().create(launch)


@breaks("a_paused_sandbox_keeps_its_files_until_resumed", "no attribute 'pause'")
class DeclaresWhatItLacks(Sound):
    capabilities = declaring(pause=True)


@breaks("labels_show_in_the_listing_and_narrow_it", "KeyError")
class DropsLabels(Sound):
    def create(self, launch):
        return super().create(dataclasses.replace(launch, labels={}))


@breaks("a_create_whose_reply_is_lost_makes_one_sandbox", "AssertionError")
class ForgetsTheMark(Sound):
    def list(self, labels):
        return [dataclasses.replace(info, mark=None) for info in super().list(labels)]


@breaks("an_isolated_sandbox_sees_no_file_of_the_caller", "0 == 1")
class ClaimsToIsolate(HostProvider):
    capabilities = Capabilities(expiry="lifetime", isolated=True)


def install(folder):
    """Make these providers findable as a third party's are, by a distribution in `folder`."""
    metadata = Path(folder, "broken_providers-1.dist-info")
    metadata.mkdir()
    (metadata / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: broken-providers\nVersion: 1\n"
    )
    points = "".join(f"{provider.name} = {__name__}\n" for provider in sandplug_providers())
    (metadata / "entry_points.txt").write_text(f"[sandplug]\n{points}")


for _path in sorted(Path(__file__).parent.glob("broken_*.py")):
    importlib.import_module(f"tests.kit.{_path.stem}")
