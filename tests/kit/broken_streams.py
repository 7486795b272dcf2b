"""Flaws in streams, and in what lasting shells, input and users need of a provider."""

import dataclasses

from tests.kit.broken import Native, breaks

LEFT_OPEN = []


@breaks("a_stream_carries_any_bytes_and_no_standard_error", "DID NOT RAISE")
class MergesErrorsIntoStreams(Native):
    def open_stream(self, argv, *, pty=None):
        return super().open_stream(["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *argv], pty=pty)


@breaks("no_resident_is_left_after_close_or_idleness", "are killed", patience=1)
class NeverClosesStreams(Native):
    def open_stream(self, argv, *, pty=None):
        stream = super().open_stream(argv, pty=pty)
        stream.close = lambda: LEFT_OPEN.append(stream)
        return stream


@breaks("a_command_runs_as_the_given_user_or_not_at_all", "At index 0 diff")
class IgnoresTheUser(Native):
    @property
    def limits(self):
        return dataclasses.replace(Native.limits, any_user=True)

    def altered(self, job):
        return dataclasses.replace(job, user=None)


@breaks("a_shell_keeps_its_folder_and_variables", "a b")
class ForgetsTemporaryFiles(Native):
    def run_job(self, job):
        code = super().run_job(job)
        super().run_job(dataclasses.replace(job, command="rm -rf /tmp/.sandplug-shell.*"))
        return code


@breaks("a_process_can_trap_signals", "int", patience=2)
class IgnoresInterrupts(Native):
    """As a service does that starts its commands with `&` or nohup."""

    def open_stream(self, argv, *, pty=None):
        return super().open_stream(
            ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *argv], pty=pty
        )
