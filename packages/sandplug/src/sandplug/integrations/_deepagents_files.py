"""sandplug's file operations, with the results and conventions of deepagents."""

from __future__ import annotations

import base64
import posixpath
import sys
from datetime import UTC, datetime

from deepagents.backends import protocol, utils
from deepagents.backends.sandbox import MAX_BINARY_BYTES

from .. import BinaryFileError, FileInfo, OutcomeUnknownError, OutputLimitError, Sandbox

# What a model can act on. Anything else, such as a lost sandbox, is the application's to handle.
_FAILURES = (OSError, ValueError, OutputLimitError, OutcomeUnknownError)
_CODES: dict[type[Exception], str] = {
    FileNotFoundError: protocol.FILE_NOT_FOUND,
    PermissionError: protocol.PERMISSION_DENIED,
    IsADirectoryError: protocol.IS_DIRECTORY,
    NotADirectoryError: protocol.INVALID_PATH,
}


async def ls(sandbox: Sandbox, path: str) -> protocol.LsResult:
    try:
        listing = await sandbox.als(path)
    except _FAILURES as error:
        return protocol.LsResult(error=f"Path '{path}': {_reason(error)}")
    return protocol.LsResult(error=listing.warning, entries=[_entry(each) for each in listing])


async def read(sandbox: Sandbox, path: str, offset: int, limit: int) -> protocol.ReadResult:
    try:
        if utils._get_backend_read_file_type(path) != "text":
            return await _read_binary(sandbox, path)
        try:
            return await _read_text(sandbox, path, *utils.normalize_read_bounds(offset, limit))
        except BinaryFileError:
            return await _read_binary(sandbox, path)
    except _FAILURES as error:
        return protocol.ReadResult(error=f"File '{path}': {_reason(error)}")


async def write(sandbox: Sandbox, path: str, content: str) -> protocol.WriteResult:
    try:
        await sandbox.awrite(path, content)
    except _FAILURES as error:
        return protocol.WriteResult(error=f"Failed to write file '{path}': {_reason(error)}")
    return protocol.WriteResult(path=path)


async def edit(
    sandbox: Sandbox, path: str, old: str, new: str, replace_all: bool
) -> protocol.EditResult:
    if not old:
        return protocol.EditResult(error=utils.EMPTY_OLD_STRING_ERROR)
    try:
        count = await sandbox.aedit(path, old, new, replace_all)
    except _FAILURES as error:
        return protocol.EditResult(error=f"Error editing file '{path}': {_reason(error)}")
    return protocol.EditResult(path=path, occurrences=count)


async def delete(sandbox: Sandbox, path: str) -> protocol.DeleteResult:
    try:
        await sandbox.aremove(path, recursive=True)
    except _FAILURES as error:
        return protocol.DeleteResult(error=f"Error deleting '{path}': {_reason(error)}")
    return protocol.DeleteResult(path=path)


async def glob(sandbox: Sandbox, pattern: str, path: str | None) -> protocol.GlobResult:
    """Our glob finds a superset, and deepagents' matcher applies its rules for hidden names."""
    folder = posixpath.join(sandbox.workdir, path or "")
    try:
        matches = utils.compile_grep_include_glob(pattern)
        found = await sandbox.aglob(_anchored(pattern), folder)
    except _FAILURES as error:
        return protocol.GlobResult(error=f"Path '{folder}': {_reason(error)}")
    files = [each for each in found if not each.is_dir]
    result = protocol.GlobResult(
        matches=[_entry(each) for each in files if matches(posixpath.relpath(each.path, folder))],
        truncated=found.truncated,
    )
    if found.warning:
        unreadable = "could not be read" in found.warning
        result.truncation_reason = "unreadable" if unreadable else "budget"
    return result


async def grep(
    sandbox: Sandbox,
    pattern: str,
    path: str | None,
    include: str | None,
    max_count: int | None,
    skipped: tuple[str, ...],
) -> protocol.GrepResult:
    """`skipped` names the folders whose matches do not count."""
    folder = posixpath.join(sandbox.workdir, path or "")
    wanted = sys.maxsize if max_count is None else max(max_count, 0)
    # The second round is for when matches in skipped folders have used up the count.
    for asked in (wanted + 1, sys.maxsize):
        try:
            found = await sandbox.agrep(
                pattern, folder, _anchored(include) if include else None, max_count=asked
            )
        except _FAILURES as error:
            return protocol.GrepResult(error=f"Path '{folder}': {_reason(error)}")
        matches = [
            protocol.GrepMatch(path=each.path, line=each.line, text=each.text)
            for each in found
            if set(posixpath.relpath(each.path, folder).split("/")[:-1]).isdisjoint(skipped)
        ]
        if len(found) < asked or len(matches) > wanted:
            break
    truncated = found.truncated or len(matches) > wanted
    return protocol.GrepResult(matches=matches[:wanted], truncated=truncated)


async def upload(
    sandbox: Sandbox, files: list[tuple[str, bytes]]
) -> list[protocol.FileUploadResponse]:
    responses = [protocol.FileUploadResponse(path) for path, _ in files]
    for response, (path, content) in zip(responses, files, strict=True):
        try:
            await sandbox.awrite(_absolute(path), content)
        except _FAILURES as error:
            response.error = _reason(error)
    return responses


async def download(sandbox: Sandbox, paths: list[str]) -> list[protocol.FileDownloadResponse]:
    responses = [protocol.FileDownloadResponse(path) for path in paths]
    for response in responses:
        try:
            response.content = await sandbox.aread_bytes(_absolute(response.path))
        except _FAILURES as error:
            response.error = _reason(error)
    return responses


async def _read_text(sandbox: Sandbox, path: str, offset: int, limit: int) -> protocol.ReadResult:
    if not limit:
        return protocol.ReadResult(file_data=_text(""), no_lines_requested=True)
    page = await sandbox.aread(path, offset, limit)
    if not page.total_lines:
        return protocol.ReadResult(file_data=_text(utils.EMPTY_CONTENT_WARNING))
    if offset >= page.total_lines:
        raise ValueError(f"Line offset {offset} exceeds file length ({page.total_lines} lines)")
    cut = " [The rest of this line is cut. Use a command to see it.]" * page.truncated
    return protocol.ReadResult(
        file_data=_text(page.text.removesuffix("\n") + cut),
        total_lines=page.total_lines,
        start_line=offset + 1,
        end_line=page.next_offset or page.total_lines,
        next_offset=page.next_offset,
    )


async def _read_binary(sandbox: Sandbox, path: str) -> protocol.ReadResult:
    if (await sandbox.astat(path)).size > MAX_BINARY_BYTES:
        raise ValueError(f"Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes")
    content = base64.b64encode(await sandbox.aread_bytes(path)).decode()
    if not content:
        return protocol.ReadResult(file_data=_text(utils.EMPTY_CONTENT_WARNING))
    return protocol.ReadResult(file_data=protocol.FileData(content=content, encoding="base64"))


def _text(content: str) -> protocol.FileData:
    return protocol.FileData(content=content, encoding="utf-8")


def _entry(info: FileInfo) -> protocol.FileInfo:
    entry = protocol.FileInfo(path=info.path, is_dir=info.is_dir, size=info.size)
    if 0 <= info.modified < 2**37:
        entry["modified_at"] = datetime.fromtimestamp(info.modified, UTC).isoformat()
    return entry


def _anchored(pattern: str) -> str:
    """In deepagents a bare name matches at any depth, and `/` is the folder being searched."""
    return f"./{pattern.lstrip('/')}" if "/" in pattern else f"**/{pattern}"


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError(protocol.INVALID_PATH)
    return path


def _reason(error: Exception) -> str:
    return _CODES.get(type(error)) or str(error)
