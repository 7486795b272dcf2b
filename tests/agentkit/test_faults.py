from tests.support.cloud_faults import CloudFaults


class TestAgentKitFaults(CloudFaults):
    spec = "agentkit"
    create_route = r"Action=CreateSession&"
    command_route = r"/v1/bash/exec"
    list_route = r"Action=ListSessions&"
    destroy_route = r"Action=DeleteSession&"
    credentials = "VOLCENGINE_SECRET_KEY"
