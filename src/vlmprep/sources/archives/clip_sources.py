"""What a clip's reference stands for, as far as shows without decoding it."""

from vlmprep.core.hashing import stable_hash
from vlmprep.core.sample import Clip
from vlmprep.media.animations import is_animated, is_picture
from vlmprep.sources.archives.media_store import MediaStore
from vlmprep.sources.archives.paths import loose_form


def clip_hash(clip: Clip, store: MediaStore) -> int:
    """Identifies a clip by its path, or by its content if it is inline. Raises BadRow."""
    source = clip.source[0] if isinstance(clip.source, tuple) and clip.source else clip.source
    if clip.stored and clip.stored.clip:
        return stable_hash(loose_form(clip.stored.clip))
    if isinstance(source, str):
        path = loose_form(store.path_of(source))
        # A list of frames goes by its folder, as the same frames do when the folder is named.
        return stable_hash(path.rpartition("/")[0] or path if isinstance(clip.source, tuple) else path)
    return stable_hash(source if isinstance(source, bytes) else b"")


def are_animations(clip: Clip, store: MediaStore) -> bool:
    """Whether a list of images, which would be one clip's frames, is several clips. Raises BadRow."""
    first = clip.source[0] if isinstance(clip.source, tuple) and clip.source else b""
    if first.lower().endswith((".jpg", ".jpeg")) if isinstance(first, str) else not is_picture(first):
        return False
    return (isinstance(first, bytes) or store.has_file(store.path_of(first))) and is_animated(
        store.image(first)
    )
