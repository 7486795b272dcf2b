"""Providers whose own interpreter falls short."""

import dataclasses
from types import SimpleNamespace

from sandplug import Sandbox
from sandplug.provider import Request, SupportsCode, SupportsCodeReset
from tests.kit.broken import Native, breaks


class OwnInterpreter(Native, SupportsCode, SupportsCodeReset):
    """Stands in for a service's interpreter with the core's, reached through a second handle."""

    languages = frozenset({"python"})

    def execute(self, command):
        reply = self.run(Request(command=command, timeout=60))
        return SimpleNamespace(output=reply.output.decode(), exit_code=0)

    def inner(self):
        return Sandbox.wrap(SimpleNamespace(id="inner", execute=self.execute))

    def run_code(self, request):
        return self.inner().run_code(request.code)

    def reset_code(self):
        self.inner().reset_code()


@breaks("a_final_expression_is_the_value_and_is_not_printed", "None != ")
class DropsValues(OwnInterpreter):
    def run_code(self, request):
        return dataclasses.replace(super().run_code(request), value=None)


@breaks("display_and_the_final_value_give_outputs", "image/png")
class DropsOutputs(OwnInterpreter):
    def run_code(self, request):
        return dataclasses.replace(super().run_code(request), outputs=())


@breaks("a_reset_forgets_the_variables", "'True' != 'False'")
class IgnoresResets(OwnInterpreter):
    def reset_code(self):
        pass
