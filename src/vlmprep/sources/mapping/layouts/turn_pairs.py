"""`texts: [{user, assistant}]`: The Cauldron and FineVision."""

from typing import Any

from vlmprep.sources.containers.record import Columns, describe, malformed
from vlmprep.sources.mapping.layouts.layout import Layout, RawTurn, as_objects, exchange


def _turns(row: Columns, texts: Any) -> list[RawTurn]:
    turns = []
    for pair in as_objects(texts):
        if not isinstance(pair, dict):
            raise malformed(f"an entry of texts is {describe(pair)}, not an object with user and assistant")
        turns += exchange(pair.get("user", pair.get("question")), pair.get("assistant", pair.get("answer")))
    return turns


LAYOUT = Layout("turn-pairs", (("texts",),), _turns, (("questions",), ("qa",), ("qas",), ("qa_pairs",)))
