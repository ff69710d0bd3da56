"""The pickled members of a sample: written the same way every time, and read without running code."""

import io
import pickle
from typing import Any

_PROTOCOL = 4


def dump_media(media: list[bytes] | list[list[bytes]]) -> bytes:
    """Spelled out, so that no release of Python changes the bytes, and each image is copied once."""
    return b"".join([pickle.PROTO, bytes([_PROTOCOL]), *_opcodes(media), pickle.STOP])


def _opcodes(media: list[bytes] | list[list[bytes]]) -> list[bytes]:
    pieces = [pickle.MARK]
    for item in media:
        pieces += (
            _opcodes(item)
            if isinstance(item, list)
            else (pickle.BINBYTES, len(item).to_bytes(4, "little"), item)
        )
    return [*pieces, pickle.LIST]


def load_images(member: bytes) -> list[bytes]:
    """The encoded images of a `jpgs` member. Raises ValueError for anything else."""
    return _byte_strings(_load(member))


def load_videos(member: bytes) -> list[list[bytes]]:
    """The encoded frames of each clip of a `videos` member. Raises ValueError for anything else."""
    return [_byte_strings(frames) for frames in _sequence(_load(member))]


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Protocol 2 has no opcodes for bytes, and spells them as these calls.
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _encoding: str.encode(text, "latin-1")
        if module in ("builtins", "__builtin__") and name == "bytes":
            return lambda: b""
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def _load(member: bytes) -> Any:
    try:
        return _DataUnpickler(io.BytesIO(member)).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(f"not a plain pickle: {error}") from error


def _sequence(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"a pickled {type(value).__name__} in place of a list")
    return list(value)


def _byte_strings(value: Any) -> list[bytes]:
    items = _sequence(value)
    if not all(isinstance(item, bytes | bytearray) for item in items):
        raise ValueError("the pickled list holds something other than bytes")
    return [bytes(item) for item in items]
