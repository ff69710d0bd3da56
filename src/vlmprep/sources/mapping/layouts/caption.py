"""A caption alone. The question is left open here, and `--prompt` fills it."""

from typing import Any

from vlmprep.sources.containers.record import Columns, malformed
from vlmprep.sources.mapping.layouts.layout import Layout, RawTurn, exchange


def _turns(row: Columns, caption: Any) -> list[RawTurn]:
    captions = caption if isinstance(caption, list) else [caption]
    if len(captions) > 1:
        raise malformed(f"{len(captions)} captions. Give each its own row")
    return exchange(None, captions[0] if captions else None)


LAYOUT = Layout(
    "caption",
    (("caption",), ("text",)),
    _turns,
    (("captions",), ("sentences",), ("caption_str",), ("reference_strs",)),
)
