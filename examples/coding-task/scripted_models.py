"""Stand-ins for real models: the vendors' own clients, with a script in place of the network.

A script yields each tool call and is sent its result. It stops if that is not what it expects.
"""

import itertools
import json
import re

import httpx2

NOWHERE = "http://127.0.0.1:9"
SETUP = "git clone -q /tmp/origin project && cd project && python3 -m venv --without-pip .venv"
ACTIVATE = "source .venv/bin/activate"
DEBUG = "python -m pdb -m unittest"
STEPS = ["break slug.py:5", "continue", "p title", "next"]
COMMIT = "python -m unittest && git commit -am 'Join the words of a slug with dashes'"
PLOT = """import matplotlib.pyplot as plt

from slug import slug

slugs = [slug(title) for title in ("Hello, sandbox!", "A plot")]
plt.bar(slugs, [len(each) for each in slugs])
plt.savefig("lengths.png")
"""
DONE = "The test passes, the fix is committed, and I have seen the plot."


def expect(result, *texts):
    print(str(result)[:1000], end="\n\n")
    for text in texts:
        if text not in str(result):
            raise AssertionError(f"The model expected {text!r}.")


def claude_script():
    def bash(command):
        return "bash", {"command": command}

    def editor(command, path, **arguments):
        return "str_replace_based_edit_tool", {"command": command, "path": path, **arguments}

    expect((yield bash(SETUP)), "[exit code 0]")
    expect((yield bash(ACTIVATE)), "[exit code 0]")
    expect((yield bash("command -v python; python -m unittest")), "project/.venv/bin", "FAILED")
    keys = "\n".join([*STEPS, "quit"])
    expect((yield bash(f"{DEBUG} <<'END'\n{keys}\nEND")), "'Hello, sandbox!'", "->'hello_sandbox'")
    fix = editor("str_replace", "project/slug.py", old_str='"_"', new_str='"-"')
    expect((yield fix), '     5\t    return "-".join')
    # Python would take the old bytecode for a file of the same size from the same second.
    expect((yield bash(f"rm -rf __pycache__; {COMMIT}")), "OK", "1 file changed")
    expect((yield editor("create", "project/plot.py", file_text=PLOT)), "Wrote")
    expect((yield bash("python plot.py")), "[exit code 0]")
    expect((yield editor("view", "project/lengths.png")), "'media_type': 'image/png'")


def codex_script():
    def exchange(tool, arguments, wanted):
        """Polls, as the model does, until the session has printed what it waits for."""
        seen = result = yield tool, arguments
        while wanted not in seen and (running := re.search(r"session ID (\d+)", result)):
            result = yield "write_stdin", {"session_id": int(running[1])}
            seen += result
        expect(seen, wanted)
        return seen

    def run(command, wanted, **arguments):
        arguments = {"cmd": f"{ACTIVATE} && {command}", "workdir": "project", **arguments}
        return exchange("exec_command", arguments, wanted)

    yield from exchange("exec_command", {"cmd": SETUP}, "exited with code 0")
    expect((yield from run("command -v python; python -m unittest", "FAILED")), "project/.venv/bin")
    started = yield from run(DEBUG, "(Pdb)", tty=True, yield_time_ms=1500)
    session = int(re.search(r"session ID (\d+)", started)[1])
    answers = ["Breakpoint 1", "slug.py(5)slug()", "'Hello, sandbox!'", "->'hello_sandbox'"]
    for step, answer in zip(STEPS, answers, strict=True):
        yield from exchange("write_stdin", {"session_id": session, "chars": f"{step}\n"}, answer)
    leave = {"session_id": session, "chars": "import os; os._exit(0)\n"}
    yield from exchange("write_stdin", leave, "exited with code 0")

    line = '    return "{}".join(re.findall(r"\\w+", title.lower()))'
    patch = ["*** Begin Patch", "*** Update File: project/slug.py", "@@ def slug(title):"]
    patch += ["-" + line.format("_"), "+" + line.format("-"), "*** Add File: project/plot.py"]
    patch += [*(f"+{each}" for each in PLOT.splitlines()), "*** End Patch"]
    expect((yield "apply_patch", "\n".join(patch)), "M project/slug.py", "A project/plot.py")
    yield from run(COMMIT, "1 file changed")
    yield from run("python plot.py", "exited with code 0")
    expect((yield "view_image", {"path": "project/lengths.png"}), "data:image/png;base64,")


def next_call(script, result):
    try:
        return script.send(result)
    except StopIteration:
        return None


def claude():
    import anthropic

    script, numbers = claude_script(), itertools.count()

    def answer(request):
        last = json.loads(request.content)["messages"][-1]["content"]
        block = {"type": "text", "text": DONE}
        if call := next_call(script, None if isinstance(last, str) else last[0]["content"]):
            name, arguments = call
            block = {
                "type": "tool_use",
                "id": f"c{next(numbers)}",
                "name": name,
                "input": arguments,
            }
        return httpx2.Response(200, json={"role": "assistant", "content": [block]})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return anthropic.Anthropic(api_key="none", base_url=NOWHERE, http_client=http, max_retries=0)


def codex():
    import openai

    script, numbers = codex_script(), itertools.count()

    def answer(request):
        last = json.loads(request.content)["input"][-1]
        item = {"type": "message", "content": [{"type": "output_text", "text": DONE}]}
        if call := next_call(script, last.get("output")):
            name, arguments = call
            item = {"call_id": f"c{next(numbers)}", "name": name}
            if isinstance(arguments, str):
                item |= {"type": "custom_tool_call", "input": arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(arguments)}
        return httpx2.Response(200, json={"output": [item]})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return openai.OpenAI(api_key="none", base_url=NOWHERE, http_client=http, max_retries=0)
