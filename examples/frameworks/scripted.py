"""Stand-ins for real models, so that the examples run without a key.

Each follows one script: write a file, run its failing test, edit it, and run the test again.
"""

import json

SOURCE = "def add(a, b):\n    return a - b\n\nassert add(2, 3) == 5\nprint('test', 'passed')\n"
TASK = f"Write this to calc.py, run it, fix the bug and run it again:\n\n{SOURCE}"
TEST, OLD, NEW = "python3 calc.py", "a - b", "a + b"
CALLS = [
    ("write", {"path": "calc.py", "content": SOURCE}),
    ("bash", {"command": TEST}),
    ("edit", {"path": "calc.py", "old": OLD, "new": NEW}),
    ("bash", {"command": TEST}),
]
COMMANDS = [f"cat > calc.py <<'END'\n{SOURCE}END", TEST, f"sed -i 's/{OLD}/{NEW}/' calc.py", TEST]
NOWHERE = "http://127.0.0.1:9"


def langchain():
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    calls = [
        AIMessage("", tool_calls=[{"name": "execute", "args": {"command": line}, "id": str(n)}])
        for n, line in enumerate(COMMANDS)
    ]
    return Model(messages=iter([*calls, "Fixed."]))


def pydantic_ai():
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    calls = (ToolCallPart("bash", {"command": line}) for line in COMMANDS)
    return FunctionModel(lambda *_: ModelResponse([next(calls, TextPart("Fixed."))]))


def inspect_ai():
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    outputs = [ModelOutput.for_tool_call("mock", "bash", {"command": line}) for line in COMMANDS]
    outputs.append(ModelOutput.from_content("mock", "Fixed."))
    for output in outputs:
        output.usage = ModelUsage()  # Or Inspect downloads a tokenizer.
    return get_model("mockllm/model", custom_outputs=outputs)


def adk():
    from google.adk.models import BaseLlm, LlmResponse
    from google.genai import types

    calls = (types.Part.from_function_call(name=name, args=args) for name, args in CALLS)

    class Model(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=types.ModelContent(next(calls, "Fixed.")))

    return Model(model="scripted")


def openai_agents():
    from agents.testing import ScriptedModel, assistant_message, function_call

    calls = [
        [function_call("exec_command", {"cmd": line}, call_id=str(n))]
        for n, line in enumerate(COMMANDS)
    ]
    return ScriptedModel([*calls, [assistant_message("Fixed.")]])


def claude():
    """The real client, with the script in place of the network."""
    import anthropic
    import httpx2

    def answer(request):
        turn = len(json.loads(request.content)["messages"]) // 2
        block = {"type": "text", "text": "Fixed."}
        if turn < len(CALLS):
            name, arguments = CALLS[turn]
            block = {"type": "tool_use", "id": f"call_{turn}", "name": name, "input": arguments}
        return httpx2.Response(200, json={"role": "assistant", "content": [block]})

    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    return anthropic.Anthropic(api_key="none", base_url=NOWHERE, http_client=http)


def gemini():
    """The real client, with the script in place of the network."""
    import httpx
    from google import genai

    def answer(request):
        turn = len(json.loads(request.content)["contents"]) // 2
        part = {"text": "Fixed."}
        if turn < len(CALLS):
            part = {"functionCall": {"name": CALLS[turn][0], "args": CALLS[turn][1]}}
        content = {"role": "model", "parts": [part]}
        return httpx.Response(200, json={"candidates": [{"content": content}]})

    options = {"base_url": NOWHERE, "client_args": {"transport": httpx.MockTransport(answer)}}
    return genai.Client(api_key="none", vertexai=False, http_options=options)
