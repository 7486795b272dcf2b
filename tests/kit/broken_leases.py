import dataclasses

from tests.kit.broken import Remote, breaks


@breaks("a_lease_excludes_other_machines_until_its_holder_dies", "two machines", patience=20)
class HidesTheLeaseFromOthers(Remote):
    """As if each connection had temporary folders of its own."""

    def run(self, request):
        command = request.command.replace(".sandplug-lease.", f".lease-{id(self)}.")
        return super().run(dataclasses.replace(request, command=command))
