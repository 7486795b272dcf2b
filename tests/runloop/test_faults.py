from tests.support.cloud_faults import CloudFaults


class TestRunloopFaults(CloudFaults):
    spec = "runloop"
    create_route = r"^POST /v1/devboxes$"
    command_route = r"^POST .*/execute$"
    list_route = r"^GET /v1/devboxes\?.*status=running"
    destroy_route = r"^POST .*/shutdown"
    credentials = "RUNLOOP_API_KEY"
