from tests.support.cloud_faults import CloudFaults


class TestShellFaults(CloudFaults):
    spec = "vertex"
    create_route = r"^POST .*/sandboxEnvironments$"
    command_route = r"^POST .*/:execute$"
    list_route = r"^GET .*/sandboxEnvironments\?"
    destroy_route = r"^DELETE .*/sandboxEnvironments/"
    credentials = "SANDPLUG_VERTEX_EMULATOR_TOKEN"
