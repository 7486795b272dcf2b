"""One `sh -c` transport, and the peers' sandboxes on top of it."""

import base64
import shlex
import time

from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from pydantic_ai.workspaces.protocol import CommandResult

from tests.support.backends import Shell, tool


class Transport(Shell):
    def __init__(self, root, *, rg=True, delay=0.0):
        super().__init__(root)
        self.delay, self.seconds = delay, 0.0
        tool("rg")
        if not rg:
            self.replace_tools(rg=None)

    def execute(self, command):
        if self.delay:
            time.sleep(self.delay)
        began = time.perf_counter()
        done = super().execute(command)
        self.seconds += time.perf_counter() - began
        return done


class Deepagents(BaseSandbox):
    id = "peer"

    def __init__(self, transport):
        self.transport = transport

    def execute(self, command, *, timeout=None):
        done = self.transport.execute(command)
        return ExecuteResponse(output=done.output, exit_code=done.exit_code)

    def upload_files(self, files):
        for path, data in files:
            self.execute(
                f"printf %s {base64.b64encode(data).decode()} | base64 -d >{shlex.quote(path)}"
            )
        return [FileUploadResponse(path=path, error=None) for path, _ in files]

    def download_files(self, paths):
        raise NotImplementedError("none of the measured operations downloads")


class PydanticBackend:
    ref = None

    def __init__(self, transport):
        self.transport = transport

    async def working_dir(self):
        return str(self.transport.workdir)

    async def run(self, command, *, shell=False, **_):
        done = self.transport.execute(command if shell else shlex.join(command))
        return CommandResult(exit_code=done.exit_code, stdout=done.output, stderr="")
