"""What an agent does all day: run the tests, find the fault, edit, and run them again.

Set SANDPLUG_SANDBOX to run it on another provider.
"""

from pathlib import Path

from sandplug import create_sandbox

with create_sandbox() as sb:
    sb.upload(Path(__file__).with_name("some-project"), "project")
    sb.edit("project/slug.py", '"-".join', '"__".join')
    print("With the bug:", sb.execute("python3 -m unittest", cwd="project").exit_code)

    (match,) = sb.grep('"__"', "project", glob="*.py")
    print(f"Found it on line {match.line}: {match.text.strip()}")
    sb.edit(match.path, '"__"', '"-"')
    print("After the fix:", sb.execute("python3 -m unittest", cwd="project").exit_code)
