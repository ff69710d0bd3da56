"""The members of a stored sample, sorted into conversation, images and videos but not yet decoded."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vlmprep.shards.pickles import load_images, load_videos

FIELD_MAP: Mapping[str, str] = {"imgs": "jpgs", "videos": "videos", "conversation": "json"}


@dataclass(kw_only=True)
class StoredChat:
    """Its fields are named as in Megatron-Bridge's ChatMLSample, so that one can stand for the other."""

    conversation: Any
    imgs: list[Any]
    videos: list[list[Any]]
    meta: Any = None


def read_members(members: Mapping[str, Any], field_map: Mapping[str, str] = FIELD_MAP) -> StoredChat:
    """Raises ValueError for a member that is missing or unreadable."""
    for name in field_map.values():
        if name not in members:
            raise ValueError(f"The sample has no '{name}' member. Convert it again, or exclude it.")
    meta = members.get("meta.json")
    return StoredChat(
        conversation=members[field_map["conversation"]],
        imgs=_images(field_map["imgs"], members) if "imgs" in field_map else [],
        videos=load_videos(members[field_map["videos"]]) if "videos" in field_map else [],
        # Energon 6 has parsed it already, unless told not to.
        meta=json.loads(meta) if isinstance(meta, bytes) else meta,
    )


def _images(name: str, members: Mapping[str, Any]) -> list[Any]:
    is_list = name.rpartition(".")[2].lower() == "jpgs"
    return load_images(members[name]) if is_list else [members[name]]
