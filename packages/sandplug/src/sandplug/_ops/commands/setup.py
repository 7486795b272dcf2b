"""Setup scripts."""

from __future__ import annotations

import logging
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from ..._errors import ConfigError, SetupError
from ..._wire.runtime import Runtime
from ..arguments import StrPath
from ..files import encodings
from . import running

logger = logging.getLogger("sandplug.setup")

SETUP_SECONDS = 300
_MAX_SCRIPT_BYTES = 16 * 2**20
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\$\{#?([A-Za-z_]\w*)", re.A)
_CODE_BEFORE_COMMENT = re.compile(r"""((?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\\'"])*?)(?<!\S)#""")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*['"\\]?([A-Za-z_]\w*)""")
_PLAIN_SHELL = re.compile(r"(/usr)?/bin/(env +)?(ba)?sh")
# From a file, as scripts expect: they look at $0 and BASH_SOURCE. $1 is the interpreter.
_RUN = (
    'set -- "${1:-${BASH:-/bin/sh}}" "$(mktemp 2>/dev/null || TMPDIR=/tmp mktemp)"; '
    'cat >"$2" || exit; '
    '$1 "$2" </dev/null; set -- $? "$2"; rm -f "$2"; exit "$1"'
)


@dataclass(frozen=True)
class SetupScript:
    path: str
    text: str

    @classmethod
    def load(cls, path: StrPath) -> SetupScript:
        try:
            with open(os.path.expanduser(path), "rb") as file:
                data = file.read(_MAX_SCRIPT_BYTES + 1)
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ConfigError(f"Cannot read the setup script {path}: {reason}.") from error
        codec, bom = encodings.detect(data, None)
        # Bytes of a legacy encoding reach the shell as they are.
        text = data[len(bom) :].decode(codec, "surrogateescape" if codec == "utf-8" else "replace")
        if "\0" in text or len(data) > _MAX_SCRIPT_BYTES:
            raise ConfigError(f"The setup script {path} is not a text file of at most 16 MiB.")
        return cls(os.fspath(path), re.sub("\r+\n" if "\n" in text else "\r", "\n", text))

    async def run(self, runtime: Runtime) -> None:
        sent = await self._host_variables(runtime)
        if sent:
            logger.info("Passing %s to the setup script %s", ", ".join(sent), self.path)
        interpreter = self.text[2:].partition("\n")[0].strip() if self.text[:2] == "#!" else ""
        if _PLAIN_SHELL.fullmatch(interpreter):
            interpreter = ""  # Whichever shell the image has.
        line = f"set -- {shlex.quote(interpreter)}; {_RUN}"
        result = await running.execute(
            runtime, line, timeout=SETUP_SECONDS, env=sent, stdin=self.text
        )
        if not result.exit_code:
            return
        output = result.output
        for name, value in (runtime.state.env | sent).items():
            if len(value) >= 6:
                output = output.replace(value, f"${{{name}}}")
        ending = f"exited with code {result.exit_code}"
        if result.timed_out:
            ending = f"did not finish within {SETUP_SECONDS} s"
        message = f"The setup script {self.path} {ending}.\n{output[-2000:]}".rstrip()
        raise SetupError(message, output, result.exit_code)

    async def _host_variables(self, runtime: Runtime) -> dict[str, str]:
        """The host's value of each `${NAME}` that the sandbox does not define itself."""
        referenced = _REFERENCE.findall("\n".join(_without_comments(self.text)))
        names = sorted(os.environ.keys() & set(referenced))
        if not names:
            return {}
        probe = "".join(f'[ -z "${{{name}+set}}" ] || echo {name}\n' for name in names)
        defined = (await running.execute(runtime, probe, timeout=SETUP_SECONDS)).output.split()
        return {name: os.environ[name] for name in names if name not in defined}


def _without_comments(script: str) -> Iterator[str]:
    """So that a name in a comment sends no secret. In a here-document, # starts none."""
    terminator = None
    for line in script.split("\n"):
        if terminator:
            terminator = None if line.strip() == terminator else terminator
        else:
            code = _CODE_BEFORE_COMMENT.match(line)
            line = code[1] if code else line
            opening = _HERE_DOCUMENT.search(line)
            terminator = opening[1] if opening else None
        yield line
