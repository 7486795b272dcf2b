"""langchain-tests' sandbox suite."""

import pytest
from langchain_tests.integration_tests import sandboxes

from sandplug import create_sandbox
from sandplug.integrations.deepagents import SandplugBackend

OVERWRITES = "deepagents' write overwrites; the suite wants a refusal"
GLOBS = "deepagents' glob gives absolute paths of files; the suite wants relative ones, or folders"


def outdated(name, reason):
    @pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)
    def test(self, sandbox_backend, sandbox_test_root):
        getattr(sandboxes.SandboxIntegrationTests, name)(self, sandbox_backend, sandbox_test_root)

    return test


@pytest.mark.anyio
class TestLangChainSuite(sandboxes.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with create_sandbox("local") as sandbox:
            sandbox.run("mkdir -p ~/.local/bin; ln -s $(command -v python3) ~/.local/bin/python")
            yield SandplugBackend(sandbox)

    test_write_existing_file_fails = outdated("test_write_existing_file_fails", OVERWRITES)
    test_glob = outdated("test_glob", GLOBS)
    test_glob_basic_pattern = outdated("test_glob_basic_pattern", GLOBS)
    test_glob_with_directories = outdated("test_glob_with_directories", GLOBS)
    test_glob_hidden_files_explicitly = outdated("test_glob_hidden_files_explicitly", GLOBS)
    test_glob_with_character_class = outdated("test_glob_with_character_class", GLOBS)
    test_glob_with_question_mark = outdated("test_glob_with_question_mark", GLOBS)
