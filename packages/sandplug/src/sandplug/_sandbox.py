"""The class that users hold."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from ._closing import Closing
from ._concurrency.drivers import ASYNC, BLOCKING, Driver, drive
from ._config.spec import format_uri
from ._errors import ConfigError, UnsupportedError
from ._facade import Facade
from ._lifecycle.ownership import Ownership
from ._ops import abilities, arguments
from ._ops import on_demand as ops
from ._ops.arguments import StrPath
from ._ops.commands import processes, running
from ._ops.commands.processes import Spawned
from ._process import Process
from ._provider import wrapping
from ._provider.capabilities import Capabilities
from ._provider.connection import Limits
from ._provider.options import MAX_ARGUMENT_BYTES, network_in_force
from ._results import (
    CodeResult,
    Endpoint,
    ExecuteResponse,
    FileChange,
    FileInfo,
    GrepMatch,
    Listing,
    ReadResult,
    RunResult,
    Skill,
)
from ._shell import Shell
from ._telemetry import Subject
from ._wire.state import SandboxState


class Sandbox(Facade, Closing):
    """Commands and files in one sandbox. Get one from `create_sandbox`, `open_sandbox` or `wrap`.

    Each method has an async twin whose name starts with `a`. All are safe to use from many
    threads or tasks at once. Relative paths start at `workdir`, and returned paths are absolute.
    """

    def __init__(
        self,
        state: SandboxState,
        subject: Subject,
        ownership: Ownership | None = None,
        *,
        is_new: bool = False,
        open_fork: Callable[[Sandbox, Driver], Awaitable[Sandbox]] | None = None,
    ) -> None:
        super().__init__(state, subject)
        self._ownership = ownership
        self._is_new = is_new
        self._open_fork = open_fork

    @classmethod
    def wrap(
        cls,
        backend: Any,
        *,
        max_command_bytes: int = MAX_ARGUMENT_BYTES,
        max_reply_bytes: int = 4 * 2**20,
        max_call_seconds: float | None = None,
        timeout: float = 600,
    ) -> Self:
        """Make a full sandbox of any object with `id` and `execute(command)`.

        Its reply needs `.output` and `.exit_code`. `aexecute` is used where present, and `timeout`
        is passed if the method names it. A `ConnectionError` counts as a lost request or reply.
        The backend is called from worker threads, and is never closed or destroyed.

        Args:
            max_command_bytes: The longest command that the backend takes; at least 4096.
            max_reply_bytes: The longest output that it returns whole; at least 1024.
            max_call_seconds: How long it lets a call last, if it has a limit.
            timeout: For calls that pass none.
        """
        limits = Limits(
            command_bytes=arguments.count(max_command_bytes, "max_command_bytes", least=4096),
            reply_bytes=arguments.count(max_reply_bytes, "max_reply_bytes", least=1024),
            call_seconds=arguments.seconds(max_call_seconds or 0, "max_call_seconds") or None,
            latency_seconds=6,
        )
        connection = wrapping.connect(backend, limits)
        capabilities = Capabilities(attach=False, isolated=False)
        state = SandboxState(connection, capabilities, timeout=arguments.seconds(timeout))
        return cls(state, Subject("wrapped", connection.id))

    def __repr__(self) -> str:
        return f"<Sandbox {self.provider} {self.id}{' closed' if self._state.closed else ''}>"

    @property
    def id(self) -> str:
        """The provider's name for this sandbox."""
        return self._state.connection.id

    @property
    def provider(self) -> str:
        """The provider's name in config strings, or `wrapped`."""
        return self._subject.provider

    @property
    def uri(self) -> str:
        """A config string that attaches to this sandbox from any process. It holds no secret."""
        if not self._ownership:
            raise UnsupportedError("A wrapped backend has no uri: only its owner can reach it.")
        return format_uri(self._ownership.provider, self.id, self._state.connection.location)

    @property
    def workdir(self) -> str:
        """Where commands and relative paths start. A wrapped backend is asked on first use."""
        if self._state.workdir is None:
            self._state.workdir = self.stat(".").path
        return self._state.workdir

    @property
    def capabilities(self) -> Capabilities:
        """What this sandbox can do beyond commands and files."""
        return self._state.capabilities

    @property
    def network(self) -> bool | tuple[str, ...] | None:
        """On, off or the allowed hosts, with `hidden_env`'s. `None` if this handle cannot know."""
        if not self._ownership or not self._is_new:
            return None
        return network_in_force(self._ownership.provider.options)

    @property
    def is_new(self) -> bool:
        """Whether the sandbox was created for this handle, rather than attached to."""
        return self._is_new

    @property
    def native(self) -> Any:
        """The vendor's own handle, or the wrapped backend."""
        return self._state.connection.native

    def execute(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output: int = 2**20,
        on_output: Callable[[str], object] | None = None,
        user: str | None = None,
    ) -> ExecuteResponse:
        """Run a shell line and return both streams as one text, in the order written.

        A non-zero exit is a result. Signal N gives 128+N. A timeout kills the command's processes,
        keeps the output so far and gives `timed_out` with code 124.

        Args:
            command: Runs in a new bash, or `sh` where the image has no bash.
            timeout: Seconds. `None` means the sandbox's default, and 0 no limit.
            cwd: Where to start, from the working directory.
            env: Variables for this command, on top of the sandbox's.
            stdin: Its input. By default that is at end-of-file.
            max_output: Beyond this many bytes, the start and the end are kept round a marker.
            on_output: Gets all the text as it comes. If it raises, the command is killed.
            user: A name or uid, perhaps with `:group`. `None` means the sandbox's own user.

        Raises:
            UnsupportedError: This sandbox cannot switch to `user`. Nothing ran.
            OutcomeUnknownError: The result could not be had. The command did not run twice.
        """
        return self._do(
            running.execute,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            max_output=max_output,
            on_output=on_output,
            user=user,
        )

    async def aexecute(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output: int = 2**20,
        on_output: Callable[[str], object] | None = None,
        user: str | None = None,
    ) -> ExecuteResponse:
        """The async twin of `execute`."""
        return await self._ado(
            running.execute,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            max_output=max_output,
            on_output=on_output,
            user=user,
        )

    def run(
        self,
        command: str | Sequence[StrPath],
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output: int = 64 * 2**20,
        check: bool = False,
        user: str | None = None,
    ) -> RunResult:
        """Run an argument list or a shell line and return each stream's exact bytes.

        The other arguments, and exit codes, are as for `execute`.

        Raises:
            OutputLimitError: The two streams together exceed `max_output` bytes.
            CommandError: With `check`, the command failed or timed out.
        """
        return self._do(
            running.run,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            max_output=max_output,
            check=check,
            user=user,
        )

    async def arun(
        self,
        command: str | Sequence[StrPath],
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        max_output: int = 64 * 2**20,
        check: bool = False,
        user: str | None = None,
    ) -> RunResult:
        """The async twin of `run`."""
        return await self._ado(
            running.run,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            max_output=max_output,
            check=check,
            user=user,
        )

    def spawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: bool = False,
        pty: bool | tuple[int, int] = False,
    ) -> Process:
        """Start a shell line or an argument list in the background, with no timeout.

        Args:
            stdin: Keep its input open for `Process.write`. Otherwise that is at end-of-file.
            pty: Give it a terminal of `(rows, cols)`, or of 24 by 80. This implies `stdin`.

        Raises:
            UnsupportedError: Neither the provider nor the image can make a terminal.
        """
        return self._process(
            self._do(processes.spawn, command, cwd=cwd, env=env, user=user, stdin=stdin, pty=pty)
        )

    async def aspawn(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: bool = False,
        pty: bool | tuple[int, int] = False,
    ) -> Process:
        """The async twin of `spawn`."""
        return self._process(
            await self._ado(
                processes.spawn, command, cwd=cwd, env=env, user=user, stdin=stdin, pty=pty
            )
        )

    def processes(self) -> list[Process]:
        """What any client has spawned here, oldest first. Each is kept for a day after its end."""
        return [self._process(each) for each in self._do(processes.processes)]

    async def aprocesses(self) -> list[Process]:
        """The async twin of `processes`."""
        return [self._process(each) for each in await self._ado(processes.processes)]

    def shell(self, name: str = "default") -> Shell:
        """A shell whose folder and variables last between commands. This does no I/O.

        Args:
            name: Any text. The same name gives the same shell, from any client.
        """
        if not isinstance(name, str):
            raise ConfigError(f"A shell's name must be text, not {type(name).__name__}.")
        return Shell(self._state, self._subject, name)

    def process(self, process_id: str) -> Process:
        """Find a spawned process by its id, or raise `ProcessLookupError`."""
        return self._process(self._do(processes.process, process_id))

    async def aprocess(self, process_id: str) -> Process:
        """The async twin of `process`."""
        return self._process(await self._ado(processes.process, process_id))

    def run_code(
        self,
        code: str,
        *,
        language: str | None = "python",
        files: Mapping[str, bytes | str] | None = None,
        timeout: float | None = None,
        interpreter: StrPath | None = None,
    ) -> CodeResult:
        """Run Python or JavaScript in an interpreter whose variables last between calls.

        An uncaught exception is the result's `error`. A timeout interrupts the code, and
        `state_lost` says whether the interpreter had to go too. Files that the code makes or
        changes under the working directory come back: up to 100, and 32 MiB in all.

        Args:
            language: `python` or `javascript`. `None` is Python, or the sandbox's only language.
            files: Written first, by their paths from the working directory.
            timeout: Seconds. `None` means the sandbox's default, and 0 no limit.
            interpreter: The program, such as `.venv/bin/python`. Each has its own variables.

        Raises:
            UnsupportedError: The interpreter is missing, or too old.
        """
        return self._do(
            ops.interpreters.run_code,
            code,
            language=language,
            files=files,
            timeout=timeout,
            interpreter=interpreter,
        )

    async def arun_code(
        self,
        code: str,
        *,
        language: str | None = "python",
        files: Mapping[str, bytes | str] | None = None,
        timeout: float | None = None,
        interpreter: StrPath | None = None,
    ) -> CodeResult:
        """The async twin of `run_code`."""
        return await self._ado(
            ops.interpreters.run_code,
            code,
            language=language,
            files=files,
            timeout=timeout,
            interpreter=interpreter,
        )

    def reset_code(self, *, language: str | None = None) -> None:
        """End `run_code`'s interpreters, or one language's, so that the next call starts afresh.

        Their variables and child processes go, and code that is still running is stopped.

        Raises:
            UnsupportedError: The provider has an interpreter of its own, and cannot restart it.
        """
        self._do(ops.interpreters.reset_code, language=language)

    async def areset_code(self, *, language: str | None = None) -> None:
        """The async twin of `reset_code`."""
        await self._ado(ops.interpreters.reset_code, language=language)

    def read(
        self, path: StrPath, offset: int = 0, limit: int = 2000, *, encoding: str | None = None
    ) -> ReadResult:
        """One page of a text file: at most `limit` whole lines and 512 KiB, from line `offset`.

        Lines count from 0. CRLF is shown as LF, and a BOM is left out. Only a line longer than a
        page is cut, and flagged as `truncated`. A BOM decides the encoding, else `encoding`, else
        UTF-8; bytes that do not fit it read as U+FFFD, with a `warning`.

        Raises:
            BinaryFileError: The file's start or this page holds a NUL.
        """
        return self._do(ops.reading.read, path, offset, limit, encoding=encoding)

    async def aread(
        self, path: StrPath, offset: int = 0, limit: int = 2000, *, encoding: str | None = None
    ) -> ReadResult:
        """The async twin of `read`."""
        return await self._ado(ops.reading.read, path, offset, limit, encoding=encoding)

    def read_bytes(self, path: StrPath) -> bytes:
        """A file's exact bytes.

        Raises:
            OutputLimitError: The file is over 1 GiB. `download` streams it.
        """
        return self._do(ops.reading.read_bytes, path)

    async def aread_bytes(self, path: StrPath) -> bytes:
        """The async twin of `read_bytes`."""
        return await self._ado(ops.reading.read_bytes, path)

    def write(self, path: StrPath, content: str | bytes) -> None:
        """Replace a file with these bytes, or this text as UTF-8, and make its parent folders.

        It happens completely or not at all. An existing file keeps its mode, owner and links.
        """
        self._do(ops.writing.write, path, content)

    async def awrite(self, path: StrPath, content: str | bytes) -> None:
        """The async twin of `write`."""
        await self._ado(ops.writing.write, path, content)

    def edit(
        self,
        path: StrPath,
        old: str,
        new: str,
        replace_all: bool = False,
        *,
        encoding: str | None = None,
    ) -> int:
        """Replace `old` with `new` in a text file, and return the number of replacements.

        Only the matched bytes change. LF matches CRLF, and new lines take the ending of the line
        where the match starts. The edit happens completely or not at all, and concurrent edits all
        land. Files may have up to 64 MiB.

        Raises:
            EditError: `old` is not there, or is there several times without `replace_all`, or the
                file is not UTF-8 and the edit needs `encoding`.
            BinaryFileError: The file holds a NUL.
        """
        return self._do(ops.editing.edit, path, old, new, replace_all, encoding=encoding)

    async def aedit(
        self,
        path: StrPath,
        old: str,
        new: str,
        replace_all: bool = False,
        *,
        encoding: str | None = None,
    ) -> int:
        """The async twin of `edit`."""
        return await self._ado(ops.editing.edit, path, old, new, replace_all, encoding=encoding)

    def apply_patch(self, text: str, *, cwd: StrPath | None = None) -> list[FileChange]:
        """Apply a patch in Codex's format, or a unified diff. All its files change, or none.

        Line numbers are only hints. Endings, encodings and modes are kept, as by `edit`. A patch
        may have 1,000 files of up to 64 MiB each.

        Args:
            cwd: The folder that the patch's paths start from.

        Returns:
            What happened to each file, in the patch's order.

        Raises:
            EditError: The patch is malformed, or its lines are not in the file. It says which.
            FileNotFoundError: A file to change, move or delete is not there.
            BinaryFileError: A file to change holds a NUL.
        """
        return self._do(ops.applying.apply_patch, text, cwd=cwd)

    async def aapply_patch(self, text: str, *, cwd: StrPath | None = None) -> list[FileChange]:
        """The async twin of `apply_patch`."""
        return await self._ado(ops.applying.apply_patch, text, cwd=cwd)

    def ls(self, path: StrPath = ".") -> Listing[FileInfo]:
        """A folder's entries, hidden ones too, sorted by path."""
        return self._do(ops.listing.ls, path)

    async def als(self, path: StrPath = ".") -> Listing[FileInfo]:
        """The async twin of `ls`."""
        return await self._ado(ops.listing.ls, path)

    def glob(
        self, pattern: str, path: StrPath = ".", *, gitignore: bool = False
    ) -> Listing[FileInfo]:
        """The files and folders under `path` that match, sorted by path.

        `*`, `?` and `[a-z]` match within a name, hidden ones too; `**` matches any number of
        folders, and `{a,b}` either text. Wildcards do not lead through links. A pattern that starts
        with `/` or `~/` ignores `path`.

        Args:
            gitignore: Leave out `.git` and what git would ignore. It needs no repository or git.
        """
        return self._do(ops.listing.glob, pattern, path, gitignore=gitignore)

    async def aglob(
        self, pattern: str, path: StrPath = ".", *, gitignore: bool = False
    ) -> Listing[FileInfo]:
        """The async twin of `glob`."""
        return await self._ado(ops.listing.glob, pattern, path, gitignore=gitignore)

    def grep(
        self,
        pattern: str,
        path: StrPath = ".",
        glob: str | None = None,
        *,
        regex: bool = False,
        ignore_case: bool = False,
        max_count: int = 1000,
        context: int = 0,
        gitignore: bool = False,
    ) -> Listing[GrepMatch]:
        """The first `max_count` matching lines in a file or under a folder, by path and line.

        Hidden files are searched. Binary files, and links under the folder, are not. A line is cut
        at 2,000 characters. If anything is cut or left out, the result is `truncated`.

        Args:
            pattern: Literal text or, with `regex`, a regular expression in Python's syntax without
                lookaround and backreferences.
            glob: Search only the files that match. Without a `/`, it matches names at any depth.
            context: How many lines, up to 1,000, each match gets as `before` and as `after`.
            gitignore: Leave out `.git` and what git would ignore. It needs no repository or git.
        """
        return self._do(
            ops.searching.grep,
            pattern,
            path,
            glob,
            regex=regex,
            ignore_case=ignore_case,
            max_count=max_count,
            context=context,
            gitignore=gitignore,
        )

    async def agrep(
        self,
        pattern: str,
        path: StrPath = ".",
        glob: str | None = None,
        *,
        regex: bool = False,
        ignore_case: bool = False,
        max_count: int = 1000,
        context: int = 0,
        gitignore: bool = False,
    ) -> Listing[GrepMatch]:
        """The async twin of `grep`."""
        return await self._ado(
            ops.searching.grep,
            pattern,
            path,
            glob,
            regex=regex,
            ignore_case=ignore_case,
            max_count=max_count,
            context=context,
            gitignore=gitignore,
        )

    def stat(self, path: StrPath) -> FileInfo:
        """Describe a file or folder, following links."""
        return self._do(ops.listing.stat, path)

    async def astat(self, path: StrPath) -> FileInfo:
        """The async twin of `stat`."""
        return await self._ado(ops.listing.stat, path)

    def mkdir(self, path: StrPath, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Make a folder, as `pathlib.Path.mkdir` does."""
        self._do(ops.writing.mkdir, path, parents=parents, exist_ok=exist_ok)

    async def amkdir(self, path: StrPath, *, parents: bool = False, exist_ok: bool = False) -> None:
        """The async twin of `mkdir`."""
        await self._ado(ops.writing.mkdir, path, parents=parents, exist_ok=exist_ok)

    def remove(self, path: StrPath, recursive: bool = False) -> None:
        """Remove a file, a link or an empty folder; with `recursive`, any folder.

        Links are removed, never followed. It works on a full disk.
        """
        self._do(ops.writing.remove, path, recursive)

    async def aremove(self, path: StrPath, recursive: bool = False) -> None:
        """The async twin of `remove`."""
        await self._ado(ops.writing.remove, path, recursive)

    def upload(
        self,
        local: StrPath,
        remote: StrPath,
        *,
        progress: Callable[[int, int], object] | None = None,
        gitignore: bool = False,
        exclude: str | Iterable[str] = (),
    ) -> None:
        """Copy a file or a tree of the caller's to the path `remote`, in flat memory.

        A tree travels as one archive and is merged into a folder that exists. Modes and links are
        kept. Only `local` itself is followed if it is a link. Files are replaced whole.

        Args:
            progress: Gets the bytes done and the total. The async twin calls it from a thread.
            gitignore: Leave out `.git` and what git would ignore. It needs no repository or git.
            exclude: Globs for what to leave out of a tree. Without a `/`, one matches at any depth.
        """
        self._do(
            ops.copying.upload,
            local,
            remote,
            progress=progress,
            gitignore=gitignore,
            exclude=exclude,
        )

    async def aupload(
        self,
        local: StrPath,
        remote: StrPath,
        *,
        progress: Callable[[int, int], object] | None = None,
        gitignore: bool = False,
        exclude: str | Iterable[str] = (),
    ) -> None:
        """The async twin of `upload`."""
        await self._ado(
            ops.copying.upload,
            local,
            remote,
            progress=progress,
            gitignore=gitignore,
            exclude=exclude,
        )

    def download(
        self,
        remote: StrPath,
        local: StrPath,
        *,
        progress: Callable[[int, int], object] | None = None,
        max_bytes: int = 16 * 2**30,
        exclude: str | Iterable[str] = (),
    ) -> None:
        """Copy a file or a tree out of the sandbox to the path `local`, in flat memory.

        Nothing is written outside `local`. Modes and links are kept, but not setuid bits. Devices,
        and links that point outside, are skipped with a warning. Each file appears whole or not at
        all.

        Args:
            progress: Gets the bytes done and the total.
            max_bytes: More than this raises `OutputLimitError`, so a sandbox cannot fill your disk.
            exclude: Globs for what to leave out of a tree. Without a `/`, one matches at any depth.
        """
        self._do(
            ops.copying.download,
            remote,
            local,
            progress=progress,
            max_bytes=max_bytes,
            exclude=exclude,
        )

    async def adownload(
        self,
        remote: StrPath,
        local: StrPath,
        *,
        progress: Callable[[int, int], object] | None = None,
        max_bytes: int = 16 * 2**30,
        exclude: str | Iterable[str] = (),
    ) -> None:
        """The async twin of `download`."""
        await self._ado(
            ops.copying.download,
            remote,
            local,
            progress=progress,
            max_bytes=max_bytes,
            exclude=exclude,
        )

    def list_skills(self, directories: Sequence[StrPath] = ()) -> Listing[Skill]:
        """The skills in these directories of the sandbox, by name, without their instructions.

        Of two with one name, that in the earlier directory counts. A malformed or hidden skill is
        named in the listing's `warning`, and the rest are still listed.

        Args:
            directories: Absolute paths. None means the provider's default catalog, or else
                `.agents/skills` in the working directory.
        """
        return self._do(ops.skills.list_skills, directories)

    async def alist_skills(self, directories: Sequence[StrPath] = ()) -> Listing[Skill]:
        """The async twin of `list_skills`."""
        return await self._ado(ops.skills.list_skills, directories)

    def load_skill(self, skill: str | Skill, directories: Sequence[StrPath] = ()) -> str:
        """A skill's instructions: its `SKILL.md` without the front matter, up to 1 MiB.

        A name is looked up as `list_skills` would, and raises `FileNotFoundError` if it is not
        there.
        """
        return self._do(ops.skills.load_skill, skill, directories)

    async def aload_skill(self, skill: str | Skill, directories: Sequence[StrPath] = ()) -> str:
        """The async twin of `load_skill`."""
        return await self._ado(ops.skills.load_skill, skill, directories)

    def snapshot(self, *, labels: Mapping[str, str] | None = None) -> str:
        """Save the sandbox's files, and return an id for the `snapshot` option.

        Args:
            labels: Your own, which `list_snapshots` gives back.

        Raises:
            UnsupportedError: The provider has no snapshots, or cannot label them.
        """
        return self._do(abilities.snapshot, labels)

    async def asnapshot(self, *, labels: Mapping[str, str] | None = None) -> str:
        """The async twin of `snapshot`."""
        return await self._ado(abilities.snapshot, labels)

    def fork(self) -> SandboxContext:
        """A new sandbox with a copy of this one's files, for a `with` or `async with` block.

        It has the same options, and is destroyed when the block ends. Processes are not copied.

        Raises:
            UnsupportedError: The provider has neither forks nor snapshots.
        """
        if not self._open_fork or not (self.capabilities.native_fork or self.capabilities.snapshot):
            raise UnsupportedError("This sandbox cannot be forked: its provider has no snapshots.")
        return SandboxContext(functools.partial(self._open_fork, self))

    def afork(self) -> SandboxContext:
        """`fork` under the name that async code expects: `async with sb.afork() as child:`."""
        return self.fork()

    def denied_hosts(self) -> list[str]:
        """What the `network` option has refused so far, as the entries that would allow it.

        Raises:
            UnsupportedError: The provider cannot know.
        """
        return self._do(abilities.denied_hosts)

    async def adenied_hosts(self) -> list[str]:
        """The async twin of `denied_hosts`."""
        return await self._ado(abilities.denied_hosts)

    def endpoint(self, port: int) -> Endpoint:
        """How to reach a port of the sandbox over HTTP."""
        return self._do(abilities.endpoint, port)

    async def aendpoint(self, port: int) -> Endpoint:
        """The async twin of `endpoint`."""
        return await self._ado(abilities.endpoint, port)

    def extend(self, ttl: float | str) -> None:
        """Make the sandbox end `ttl` from now."""
        self._do(abilities.extend, ttl)

    async def aextend(self, ttl: float | str) -> None:
        """The async twin of `extend`."""
        await self._ado(abilities.extend, ttl)

    def pause(self) -> None:
        """Suspend the sandbox and keep its files. Attaching to it resumes it."""
        self._do(abilities.pause)

    async def apause(self) -> None:
        """The async twin of `pause`."""
        await self._ado(abilities.pause)

    def resume(self) -> None:
        """Wake a paused sandbox, and wait until it answers."""
        self._do(abilities.resume)

    async def aresume(self) -> None:
        """The async twin of `resume`."""
        await self._ado(abilities.resume)

    def close(self) -> None:
        """Destroy a sandbox that this handle created and does not keep; else only disconnect."""
        drive(BLOCKING.finish(self._close))

    async def aclose(self) -> None:
        """The async twin of `close`."""
        await ASYNC.finish(self._close)

    def destroy(self) -> None:
        """End the sandbox, whoever created it. For a wrapped backend this is `close`."""
        drive(BLOCKING.finish(self._destroy))

    async def adestroy(self) -> None:
        """The async twin of `destroy`."""
        await ASYNC.finish(self._destroy)

    def _process(self, spawned: Spawned) -> Process:
        return Process(self._state, self._subject, spawned)

    def _close(self) -> None:
        if self._state.lease:
            self._state.lease.release()
        if not (self._state.closed or (self._ownership and self._ownership.owned)):
            drive(self._blocking.tidy())
        self._state.close()
        if self._ownership:
            self._ownership.close()

    def _destroy(self) -> None:
        if self._ownership:
            self._state.close()
            self._ownership.destroy()
        else:
            self._close()


class SandboxContext:
    """A sandbox for the length of a block: use it in `with` or `async with`."""

    def __init__(
        self,
        opener: Callable[[Driver], Awaitable[Sandbox]],
        release: Callable[[], None] = lambda: None,
    ) -> None:
        """`release` is called last, also when `opener` fails."""
        self._open = opener
        self._release = release
        self._entered = False
        self._sandbox: Sandbox | None = None

    def __repr__(self) -> str:
        return "<a sandbox to come: enter this with `with` or `async with`>"

    if not TYPE_CHECKING:  # Type checkers must still see that these are missing.

        def __getattr__(self, name: str) -> Any:
            problem = f"{type(self).__name__!r} object has no attribute {name!r}"
            if not name.startswith("_") and hasattr(Sandbox, name):
                problem += ". It gives a sandbox in `with ... as sb:` or `async with ... as sb:`"
            raise AttributeError(problem)

    def __enter__(self) -> Sandbox:
        return drive(self._enter(BLOCKING))

    def __exit__(self, *_: object) -> None:
        assert self._sandbox
        try:
            self._sandbox.close()
        finally:
            self._leave()

    async def __aenter__(self) -> Sandbox:
        return await self._enter(ASYNC)

    async def __aexit__(self, *_: object) -> None:
        assert self._sandbox
        try:
            await self._sandbox.aclose()
        finally:
            self._leave()

    async def _enter(self, driver: Driver) -> Sandbox:
        if self._entered:
            raise ConfigError("This context is in use. Repeat the call that made it for another.")
        self._entered = True
        try:
            sandbox = await self._open(driver)
        except BaseException:
            self._leave()
            raise
        self._sandbox = sandbox
        return sandbox

    def _leave(self) -> None:
        self._release()
        self._entered = False
