"""A Tool's object storage. Unless each Session names a folder of its own, they all share one."""

from __future__ import annotations

from ._http import Json, as_object, as_objects, as_text


def own_folders(tool: Json, tool_id: str, session_name: str) -> list[Json]:
    """`TosMountPoints` for a new Session, in the layout of AgentKit's command line.

    A read-only mount is shared on purpose, and is left as the Tool has it.
    """
    config = as_object(tool.get("TosMountConfig"))
    mounts = [] if config.get("EnableTos") is False else as_objects(config.get("MountPoints"))
    return [
        {
            "BucketName": mount["BucketName"],
            "BucketPath": f"/{_root(mount)}/tool-{tool_id}/session-{session_name}/",
            "LocalMountPath": mount["LocalMountPath"],
        }
        for mount in mounts
        if mount.get("BucketName") and mount.get("LocalMountPath") and not mount.get("ReadOnly")
    ]


def _root(mount: Json) -> str:
    path = "/" + as_text(mount.get("BucketPath")).strip().strip("/")
    return path.removesuffix("/default/default").strip("/") or "sandbox-session"
