"""A model clones a repository, debugs and fixes a failing test, commits, and draws a plot.

    python main.py claude
    python main.py codex

It needs git, matplotlib, and the anthropic or openai package. With ANTHROPIC_API_KEY or
OPENAI_API_KEY set, a real model does the work; otherwise a scripted one does.
"""

import os
import sys
import sysconfig
from pathlib import Path

import scripted_models

from sandplug import create_sandbox
from sandplug.integrations.tools import SandboxTools

TASK = """Clone /tmp/origin to project, and make and activate a virtual environment in it. A test
fails: step through it in pdb, fix the code and commit. Then plot the lengths of some slugs with
matplotlib, to project/lengths.png, and look at the plot."""
MAX_TURNS = 60


def claude_loop(tools):
    import anthropic

    client = anthropic.Anthropic() if os.getenv("ANTHROPIC_API_KEY") else scripted_models.claude()
    system, messages = tools.instructions(), [{"role": "user", "content": TASK}]
    for _ in range(MAX_TURNS):
        reply = client.messages.create(
            model="claude-sonnet-5-6",
            max_tokens=4096,
            system=system,
            tools=tools.declarations("anthropic"),
            messages=messages,
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": tools.dispatch_all("anthropic", calls)})
    return "The model ran out of turns."


def codex_loop(tools):
    import openai

    client = openai.OpenAI() if os.getenv("OPENAI_API_KEY") else scripted_models.codex()
    instructions, items = tools.instructions(), [{"role": "user", "content": TASK}]
    for _ in range(MAX_TURNS):
        reply = client.responses.create(
            model=os.getenv("OPENAI_MODEL", "gpt-5-codex"),
            instructions=instructions,
            tools=tools.declarations("openai"),
            input=items,
        )
        calls = [item for item in reply.output if item.type.endswith("_call")]
        if not calls:
            return reply.output_text
        items += [*reply.output, *tools.dispatch_all("openai", calls)]
    return "The model ran out of turns."


def main(preset):
    # The sandbox has no network, so it borrows this Python and its packages, read-only.
    packages = sysconfig.get_path("purelib")
    env = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "PYTHONPATH": packages}
    with create_sandbox("local", mounts=[sys.base_prefix, packages], env=env) as sb:
        sb.upload(Path(__file__).parents[1] / "some-project", "/tmp/origin", exclude="__pycache__")
        sb.edit("/tmp/origin/slug.py", '"-".join', '"_".join')
        sb.write("/tmp/origin/.gitignore", ".venv\n__pycache__\n*.png\n")
        sb.write("~/.gitconfig", "[user]\nname = Agent\nemail = agent@example.com\n")
        sb.run("git init -q && git add . && git commit -qm Start", cwd="/tmp/origin", check=True)

        loop = {"claude": claude_loop, "codex": codex_loop}[preset]
        print(loop(SandboxTools(sb, preset=preset)))

        # What is not taken out now ends with the sandbox.
        Path("fix.patch").write_bytes(
            sb.run("git format-patch --stdout origin/HEAD", cwd="project", check=True).stdout
        )
        sb.download("project/lengths.png", "lengths.png")
    print("Saved fix.patch and lengths.png.")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "claude")
