"""An Inspect eval with a sandbox for each sample. Set ANTHROPIC_API_KEY for a real model."""

import os
import tempfile

import scripted
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

model = "anthropic/claude-sonnet-5-6" if os.getenv("ANTHROPIC_API_KEY") else scripted.inspect_ai()
task = Task(
    dataset=[Sample(scripted.TASK)],
    solver=[use_tools(bash(timeout=120)), generate()],
    sandbox="sandplug",  # Or with a config string: ("sandplug", "docker?image=python:3.12-slim")
)

with tempfile.TemporaryDirectory() as logs:
    [log] = eval(task, model=model, log_dir=logs, display="none")
    if log.error:
        raise SystemExit(log.error.message)
    for message in log.samples[0].messages[1:]:
        print(message.text)
