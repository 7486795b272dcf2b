"""Rules for `run_code` and skills."""

from __future__ import annotations

import contextlib

import pytest

from ... import ConfigError, Output, Sandbox, Skill, UnsupportedError, open_sandbox
from .rules import Rules, first_program, native_languages, on_each_loop, plant, quoted, sh
from .subject import Subject


def _able_to_run(sb: Sandbox, language: str, *programs: str) -> Sandbox:
    if language not in native_languages(sb):
        if not sb.capabilities.shell:
            pytest.skip(f"the provider does not declare {language}")
        first_program(sb, *programs)
    return sb


class CodeRules(Rules, area="code"):
    """If you implement SupportsCode, look at run_code. Else the core keeps an interpreter running
    in the sandbox, which needs processes to outlive a request."""

    @pytest.fixture(scope="class")
    @classmethod
    def notebook(cls, subject: Subject) -> Sandbox:
        """A sandbox has one interpreter for each language, so these rules share a folder."""
        return subject.in_new_folder() if subject.declares("shell") else subject.shared

    @pytest.fixture(scope="class")
    @classmethod
    def py(cls, notebook: Sandbox) -> Sandbox:
        return _able_to_run(notebook, "python", "python3", "python")

    @pytest.fixture(scope="class")
    @classmethod
    def js(cls, notebook: Sandbox) -> Sandbox:
        return _able_to_run(notebook, "javascript", "node", "nodejs")

    def test_code_gives_what_it_prints(self, py: Sandbox) -> None:
        result = py.run_code("def f():\n\n    return 'é \\\\ \"$x\"'\nprint(f())")
        assert (result.stdout, result.stderr, result.error) == ('é \\ "$x"\n', "", None)
        assert not (result.files or result.timed_out or result.state_lost)

    def test_variables_imports_and_functions_last_between_calls(self, py: Sandbox) -> None:
        py.run_code("import math\nside = 9\ndef root(): return math.isqrt(side)")
        assert py.run_code("print(root())").stdout == "3\n"

    def test_text_on_stderr_is_no_failure(self, py: Sandbox) -> None:
        result = py.run_code("import sys; print('careful', file=sys.stderr)")
        assert (result.stdout, result.stderr, result.error) == ("", "careful\n", None)

    def test_an_exception_is_the_error_with_its_traceback(self, py: Sandbox) -> None:
        result = py.run_code("print('before')\ndef inner(): raise KeyError('why')\ninner()")
        assert result.stdout == "before\n"
        assert all(word in (result.error or "") for word in ("Traceback", "inner", "KeyError"))

    def test_variables_survive_an_exception_and_a_syntax_error(self, py: Sandbox) -> None:
        assert py.run_code("kept = 5\n1 / 0").error
        assert "SyntaxError" in (py.run_code("def broken(:").error or "")
        assert py.run_code("print(kept)").stdout == "5\n"

    def test_code_that_reads_stdin_does_not_hang(self, py: Sandbox) -> None:
        result = py.run_code("input()", timeout=self.patience)
        assert result.error and not result.timed_out

    def test_files_go_in_and_only_new_ones_come_back(self, py: Sandbox) -> None:
        code = "with open('out é.json', 'wb') as f: f.write(open('in.bin', 'rb').read()[::-1])"
        result = py.run_code(code, files={"in.bin": bytes(range(256))})
        assert (result.error, result.files) == (None, {"out é.json": bytes(range(256))[::-1]})
        assert py.run_code("pass").files == {}

    def test_an_input_file_cannot_leave_the_working_directory(self, notebook: Sandbox) -> None:
        with pytest.raises(ConfigError):
            notebook.run_code("", language=None, files={"../outside": b""})

    def test_code_and_commands_share_their_files(self, subject: Subject, py: Sandbox) -> None:
        subject.needs("shell")
        plant(py, {"question": "6"})
        py.run_code("with open('answer', 'w') as f: f.write(open('question').read() * 2)")
        assert sh(py, "cat answer") == "66"

    def test_variables_survive_attaching_again(
        self, subject: Subject, py: Sandbox, cleanup: contextlib.ExitStack
    ) -> None:
        subject.needs("attach")
        py.run_code("remembered = 'yes'")
        again = cleanup.enter_context(open_sandbox(py.uri))
        assert again.run_code("print(remembered)").stdout == "yes\n"

    @on_each_loop
    async def test_async_code_shares_the_variables(self, py: Sandbox, event_loop_name: str) -> None:
        py.run_code(f"loop = {event_loop_name!r}")
        assert (await py.arun_code("print(loop)")).stdout == f"{event_loop_name}\n"

    def test_a_timeout_interrupts_code_and_says_if_state_is_lost(self, py: Sandbox) -> None:
        py.run_code("import time; before = 1")
        with self.promptly():
            result = py.run_code(f"time.sleep({self.patience * 2})", timeout=0.5)
            after = py.run_code("print('before' in globals())")
        assert result.timed_out and result.error
        assert after.stdout == f"{not result.state_lost}\n"

    def test_code_runs_again_after_the_interpreter_dies(self, py: Sandbox) -> None:
        result = py.run_code("import os; os._exit(1)")
        assert result.error and result.state_lost
        assert py.run_code("print('back')").stdout == "back\n"

    def test_javascript_keeps_its_variables_through_an_exception(self, js: Sandbox) -> None:
        thrown = js.run_code("var kept = 6; throw new RangeError('why')", language="javascript")
        assert "RangeError" in (thrown.error or "")
        result = js.run_code("console.log(kept * 7)", language="javascript")
        assert (result.stdout, result.error) == ("42\n", None)

    def test_a_final_expression_is_the_value_and_is_not_printed(self, py: Sandbox) -> None:
        result = py.run_code("print('first')\n'é' * 2  # twice")
        assert (result.stdout, result.value, result.outputs) == ("first\n", "'éé'", ())
        assert [py.run_code(code).value for code in ("n = 1", "None", "n;")] == [None] * 3

    def test_display_and_the_final_value_give_outputs(self, py: Sandbox) -> None:
        picture = "class Picture:\n    def _repr_png_(self): return bytes(range(256))\n"
        table = "class Table:\n    def _repr_html_(self): return '<p>é'\n"
        result = py.run_code(f"{picture}{table}display(Picture(), [1])\nTable()")
        assert (result.error, result.stdout) == (None, "")
        assert result.outputs == (
            Output("image/png", bytes(range(256))),
            Output("text/plain", b"[1]"),
            Output("text/html", "<p>é".encode()),
        )
        assert py.run_code("Table").outputs == ()

    def test_a_reset_forgets_the_variables(self, py: Sandbox) -> None:
        """If you implement SupportsCode, implement SupportsCodeReset too."""
        py.run_code("forgotten = 1")
        py.reset_code()
        result = py.run_code("'forgotten' in globals()")
        assert (result.value, result.state_lost) == ("False", False)

    def test_an_edited_module_is_stale_until_a_reset(self, py: Sandbox) -> None:
        code = "import edited; edited.n"
        assert py.run_code(code, files={"edited.py": "n = 1"}).stale_modules == ()
        result = py.run_code(code, files={"edited.py": "n = 22"})
        assert (result.value, result.stale_modules) == ("1", ("edited",))
        py.reset_code()
        result = py.run_code(code)
        assert (result.value, result.stale_modules) == ("22", ())

    def test_each_interpreter_has_its_own_variables(self, subject: Subject, py: Sandbox) -> None:
        subject.needs("shell")
        program = first_program(py, "python3", "python")
        plant(py, {"my bin/py": f'#!/bin/sh\nexec {program} "$@"\n'}, "chmod +x 'my bin/py'")
        py.run_code("whose = 'default'")
        py.run_code("whose = 'mine'", interpreter="my bin/py")
        assert py.run_code("whose", interpreter=f"{py.workdir}/my bin/py").value == "'mine'"
        assert py.run_code("whose").value == "'default'"
        with pytest.raises(UnsupportedError, match="absent/python"):
            py.run_code("", interpreter="absent/python")

    def test_a_timeout_in_os_system_stops_the_next_line(self, py: Sandbox) -> None:
        py.run_code("import os; went_on = False")
        with self.promptly():
            result = py.run_code(f"os.system({self.long_sleep!r})\nwent_on = True", timeout=1)
        assert result.timed_out
        assert result.state_lost or py.run_code("went_on").value == "False"

    def test_code_sees_a_working_folder_that_was_made_anew(
        self, subject: Subject, py: Sandbox
    ) -> None:
        subject.needs("shell")
        py.run_code("pass")
        folder = quoted(py.workdir)
        sh(py, f"cd / && rm -rf {folder} && mkdir {folder} && printf new >{folder}/fresh")
        assert py.run_code("open('fresh').read()").value == "'new'"

    def test_an_unknown_language_is_unsupported(self, notebook: Sandbox) -> None:
        with pytest.raises(UnsupportedError, match="cobol"):
            notebook.run_code("", language="cobol")

    def test_python_runs_or_is_said_to_be_missing(self, sb: Sandbox, notebook: Sandbox) -> None:
        has_python = sb.execute("command -v python3 || command -v python").exit_code == 0
        if has_python or "python" in native_languages(sb):
            assert notebook.run_code("print(1)").stdout == "1\n"
        else:
            with pytest.raises(UnsupportedError, match="python"):
                notebook.run_code("print(1)")


def _skill(name: str, description: str = "Does it.") -> str:
    return f"---\nname: {name}\ndescription: {description}\n---\nSteps for {name}.\n"


class SkillRules(Rules, area="skills"):
    """If you implement SupportsSkills, it must find what the core's scan of the folders finds."""

    def test_skills_are_listed_by_name_with_their_paths(self, sb: Sandbox) -> None:
        plant(sb, {"s/zip/SKILL.md": _skill("zip"), "s/csv/SKILL.md": _skill("csv", "Lit é.")})
        assert sb.list_skills([f"{sb.workdir}/s"]) == [
            Skill("csv", "Lit é.", f"{sb.workdir}/s/csv/SKILL.md"),
            Skill("zip", "Does it.", f"{sb.workdir}/s/zip/SKILL.md"),
        ]

    def test_a_skill_loads_without_its_front_matter(self, sb: Sandbox) -> None:
        plant(sb, {"s/csv/SKILL.md": _skill("csv")})
        assert sb.load_skill("csv", [f"{sb.workdir}/s"]).strip() == "Steps for csv."

    def test_a_skill_may_be_saved_with_a_bom_and_crlf(self, sb: Sandbox) -> None:
        plant(sb, {"SKILL.md": "\ufeff" + _skill("csv").replace("\n", "\r\n")})
        skill = Skill("csv", "Does it.", f"{sb.workdir}/SKILL.md")
        assert sb.load_skill(skill).strip() == "Steps for csv."

    def test_of_two_skills_with_one_name_the_earlier_folder_wins(self, sb: Sandbox) -> None:
        plant(sb, {f"{folder}/csv/SKILL.md": _skill("csv", folder) for folder in ("a", "b")})
        skills = sb.list_skills([f"{sb.workdir}/b", f"{sb.workdir}/a"])
        assert [skill.description for skill in skills] == ["b"]

    def test_a_malformed_skill_hides_no_other(self, sb: Sandbox) -> None:
        plant(sb, {"s/bad/SKILL.md": "No front matter.", "s/csv/SKILL.md": _skill("csv")})
        assert [skill.name for skill in sb.list_skills([f"{sb.workdir}/s"])] == ["csv"]

    def test_an_unknown_skill_raises(self, sb: Sandbox) -> None:
        plant(sb, {"s/csv/SKILL.md": _skill("csv")})
        with pytest.raises(FileNotFoundError, match="absent"):
            sb.load_skill("absent", [f"{sb.workdir}/s"])

    def test_a_skills_folder_must_be_absolute_and_plain(self, sb: Sandbox) -> None:
        for folder in ("relative", "/", f"{sb.workdir}/.."):
            with pytest.raises(ConfigError):
                sb.list_skills([folder])
