"""A tool-calling loop for Gemini. It needs the google-genai package.

For a real model set GOOGLE_API_KEY or, on Vertex, GOOGLE_GENAI_USE_VERTEXAI=true,
GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION.
"""

import os

import scripted
from google import genai

from sandplug import create_sandbox
from sandplug.integrations.tools import SandboxTools

has_key = os.getenv("GOOGLE_API_KEY") or os.getenv("GOOGLE_GENAI_USE_VERTEXAI")
client = genai.Client() if has_key else scripted.gemini()

with create_sandbox() as sb:
    tools = SandboxTools(sb)
    config = {"tools": tools.declarations("gemini")}
    contents = [{"role": "user", "parts": [{"text": scripted.TASK}]}]
    for _ in range(20):
        reply = client.models.generate_content(
            model="gemini-3.5-flash", contents=contents, config=config
        )
        if not reply.function_calls:
            print(reply.text)
            break
        parts = [tools.dispatch("gemini", call) for call in reply.function_calls]
        for part in parts:
            print(*part["function_response"]["response"].values())
        contents += [reply.candidates[0].content, {"role": "user", "parts": parts}]
