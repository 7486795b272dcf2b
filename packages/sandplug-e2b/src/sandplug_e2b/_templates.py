"""Templates for `image` and `dockerfile`, and snapshots, which E2B keeps as templates too."""

import base64
import hashlib
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Mapping
from typing import Any

from sandplug import ConfigError
from sandplug.provider import MARK_LABEL, BuildContext, Launch

from ._options import E2BOptions

_SNAPSHOT = re.compile(r"sandplug-[0-9a-f]{8}-([a-z2-7]+)")
_LONGEST_NAME = 128


def template_name(options: E2BOptions) -> str:
    """One that we build is named for its content and size."""
    if not options.needs_build:
        return options.snapshot or options.template or "base"
    source = BuildContext(options.dockerfile).digest() if options.dockerfile else options.image
    digest = hashlib.sha256(f"{source} {options.cpu} {options.memory}".encode()).hexdigest()
    return f"sandplug-image-{digest[:32]}"


def build(options: E2BOptions, name: str, settings: Mapping[str, Any]) -> None:
    from e2b import BuildException, Template

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
        text = f"FROM {options.image}"
        if options.dockerfile:  # Through a copy, so that our rules for ignore files hold.
            (context := BuildContext(options.dockerfile)).write_tar(file)
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                # As an argument, the filter would need Python 3.11.4.
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)
                archive.extractall(folder)
            text = context.text
        # E2B would otherwise start the entrypoint, and switch to an account of its own.
        text += "\n\nENTRYPOINT []\nCMD []\n"
        text += "" if re.search(r"^\s*USER\s", text, re.I | re.M) else "USER root\n"
        source, blank = options.image or options.dockerfile, Template(folder)
        try:
            template = blank.from_dockerfile(text) if source else blank.from_template("base")
            Template.build(template, name, **settings)
        except (BuildException, ValueError) as error:
            if re.match(r"\d{3}: ", str(error)):  # The API refused, and no build has failed.
                raise
            raise ConfigError(f"E2B could not build {source or name}: {error}") from error


def snapshot_name(labels: Mapping[str, str]) -> str:
    """Only the name can hold labels. It is a stored format."""
    if labels.keys() == {MARK_LABEL}:
        return labels[MARK_LABEL]
    packed = base64.b32encode(json.dumps(dict(labels), separators=(",", ":")).encode())
    name = f"sandplug-{os.urandom(4).hex()}-{packed.decode().lower().rstrip('=')}"
    if len(name) > _LONGEST_NAME:
        raise ConfigError("On E2B, a snapshot's labels may take 68 bytes in all, as JSON.")
    return name


def snapshot_labels(full_name: str) -> dict[str, str] | None:
    """`None` unless it is one of our snapshots. Its full name is `project/name:tag`."""
    name = full_name.rpartition("/")[2].partition(":")[0]
    if not (found := _SNAPSHOT.fullmatch(name)):
        return {MARK_LABEL: name} if Launch.is_mark(name) else None
    packed = found[1]
    return dict(json.loads(base64.b32decode(packed + "=" * (-len(packed) % 8), casefold=True)))
