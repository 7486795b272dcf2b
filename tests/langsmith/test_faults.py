from tests.support.cloud_faults import CloudFaults


class TestLangSmithFaults(CloudFaults):
    spec = "langsmith"
    create_route = r"^POST .*/boxes$"
    command_route = r"^POST .*/execute/stream/start$"
    list_route = r"^GET .*/boxes(\?|$)"
    destroy_route = r"^DELETE .*/boxes/"
    credentials = "LANGSMITH_API_KEY"
