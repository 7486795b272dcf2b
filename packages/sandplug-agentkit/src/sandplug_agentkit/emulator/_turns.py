"""The emulated agent, which has no model.

It runs each line of a task that starts with `$ ` as a tool call, and fails if one does. It
answers with the last command's output or, for a task with no command, with `Done: ` and the task.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncIterator

from sandplug import SandboxGoneError
from sandplug.testing.emulation import Machine, MachineProcess

from ._state import Json

Step = tuple[str, Json]


class Turn:
    """`steps` are in the Codex worker's terms. The last one is `turn.completed`."""

    def __init__(self, machine: Machine, task: str) -> None:
        self.id = uuid.uuid4().hex
        self.status = "running"
        self.steps: list[Step] = []
        self._machine = machine
        self._process: MachineProcess | None = None
        self._interrupted = False
        self._changed = asyncio.Event()
        self._work = asyncio.create_task(self._run(task))

    async def follow(self, start: int = 0) -> AsyncIterator[tuple[int, Step]]:
        """Each step from index `start` on, with its index."""
        while start < len(self.steps) or self.status == "running":
            if start < len(self.steps):
                yield start, self.steps[start]
                start += 1
            else:
                await self._changed.wait()

    async def interrupt(self) -> None:
        self._interrupted = True
        if self._process:
            self._process.kill()
        await asyncio.shield(self._work)

    def _add(self, kind: str, **payload: object) -> None:
        self.steps.append((kind, payload))
        self._changed.set()
        self._changed = asyncio.Event()

    async def _run(self, task: str) -> None:
        self._add("reasoning.delta", delta="Reading the task.")
        answer, code = f"Done: {task}", 0
        commands = [line[2:] for line in task.split("\n") if line.startswith("$ ")]
        for number, command in enumerate(commands):
            if not (code or self._interrupted):
                try:
                    answer, code = await self._call(f"call-{number}", command)
                except SandboxGoneError:
                    answer, code = "", 137
        self.status = self._finish(answer, code)

    def _finish(self, answer: str, code: int) -> str:
        if self._interrupted:
            self._add("turn.completed", status="interrupted", reason="cancelled")
        elif code:
            message = f"A command exited with {code}. {answer}"
            self._add("turn.completed", status="failed", error={"message": message})
        else:
            for piece in (answer[: len(answer) // 2], answer[len(answer) // 2 :]):
                self._add("message.delta", delta=piece)
            self._add("message.completed", text=answer, phase="final_answer")
            self._add("turn.completed", status="completed", finalText=answer)
        return str(self.steps[-1][1]["status"])

    async def _call(self, call_id: str, command: str) -> tuple[str, int]:
        item = {"id": call_id, "type": "commandExecution", "command": command}
        self._add("message.completed", text=f"Running {call_id}.", phase="commentary")
        self._add("tool.started", item={**item, "status": "inProgress"})
        argv = ["bash", "-c", f"exec 2>&1 </dev/null\n{command}"]
        process = self._process = await asyncio.to_thread(self._machine.start, self.id, argv)
        if self._interrupted:
            process.kill()
        await asyncio.to_thread(process.wait)
        output, code = process.output("stdout").decode(errors="replace"), process.exit_code or 0
        self._add("tool.delta", delta=output, itemId=call_id)
        result = {"status": "completed", "aggregatedOutput": output, "exitCode": code}
        self._add("tool.completed", item={**item, **result})
        return output, code
