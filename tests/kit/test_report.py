import pytest

from sandplug.testing._kit.report import without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:hunter2@host/a", "https://<hidden>@host/a"),
        ("GET 'https://host/a?sig=abc&x=1' failed", "GET 'https://host/a?<hidden>' failed"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer <hidden>"),
        ("key sk-live-0a1b2c3d4e5f6789.", "key <hidden>."),
        ("assert 'open se...me please' == ''", "assert '<hidden>...<hidden>' == ''"),
        ("test_a_command_runs_once gave 404. Why? On", None),
    ],
)
def test_what_may_be_a_secret_is_hidden_and_the_rest_is_kept(text, shown):
    assert without_secrets(text, ["open sesame please", "on", ""]) == (shown or text)
