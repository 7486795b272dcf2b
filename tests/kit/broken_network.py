"""Providers whose hidden variables, refused hosts or forks have one flaw."""

import os

from sandplug.provider import SupportsRecordedOptions
from tests.kit.broken import Native, Sound, breaks

HIDDEN = "a_hidden_variable_has_a_stand_in_and_its_value_stays_outside"


@breaks(HIDDEN, "hidden value is in the sandbox")
class FallsBackToAPlainVariable(Sound):
    def create(self, launch):
        plain = {name: os.environ[name] for name in self.options.hidden_env}
        self.override(hidden_env={}, env=self.options.env | plain)
        return super().create(launch)


class DropsHiddenVariables(Sound):
    def create(self, launch):
        self.override(hidden_env={})
        return super().create(launch)


@breaks(HIDDEN, "no stand-in")
class GivesNoStandIn(DropsHiddenVariables):
    pass


@breaks("a_hidden_variable_that_cannot_be_honoured_is_refused", "DID NOT RAISE")
class AcceptsAnUnsetVariable(DropsHiddenVariables):
    pass


@breaks("a_refused_host_is_listed_once_as_the_entry_that_would_allow_it", "allowed.example:8080")
class DropsThePortOfARefusal(Native):
    def denied_hosts(self):
        return [each.partition(":")[0] for each in super().denied_hosts()]


@breaks("a_fork_reaches_no_more_than_its_parent", "the fork reaches")
class RecordsAListAsOn(Native, SupportsRecordedOptions):
    def recorded_options(self):
        return {"network": True}
