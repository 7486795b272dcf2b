"""The image that a sandbox starts from."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from sandplug import ConfigError, ProviderError
from sandplug.provider import BuildContext

from ._options import ModalOptions

if TYPE_CHECKING:
    import modal

_OLD_BUILDER = (
    "Modal's image builders before 2025.06 need Python and pip in every image. "
    "If this one has none, set MODAL_IMAGE_BUILDER_VERSION=2025.06."
)


def build_image(options: ModalOptions, app: modal.App, client: modal.Client) -> modal.Image:
    """Modal keeps each layer by its content, so an unchanged image is not built again."""
    import modal

    name = options.image
    if options.snapshot:
        try:
            return modal.Image.from_id(options.snapshot, client).build(app)
        except modal.exception.NotFoundError as error:
            raise ConfigError(f"Modal has no snapshot {options.snapshot!r}.") from error
    if not (name or options.dockerfile):
        return modal.Image.debian_slim()
    with tempfile.TemporaryDirectory() as folder:
        if not name:
            image = _from_dockerfile(BuildContext(options.dockerfile or ""), Path(folder))
        elif name.startswith("im-") and name[3:].isalnum():
            image = modal.Image.from_id(name, client)
        else:
            image = modal.Image.from_registry(name)
        try:
            # Our command replaces CMD, but an ENTRYPOINT would stay.
            return image.entrypoint([]).build(app)
        except modal.exception.ImageBuildError as error:
            message = f"Modal could not build {name or options.dockerfile}: {error}\n{_OLD_BUILDER}"
            raise (ProviderError if name else ConfigError)(message) from error


def _from_dockerfile(context: BuildContext, scratch: Path) -> modal.Image:
    """The SDK would trip over a byte order mark, and reads ignore files by rules of its own."""
    import modal

    (copy := scratch / "Dockerfile").write_text(context.text, newline="\n")
    entries = set(context.entries())
    return modal.Image.from_dockerfile(
        copy, context_dir=context.folder, ignore=lambda path: path.as_posix() not in entries
    )
