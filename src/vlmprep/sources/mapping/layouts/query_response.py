"""A last exchange after an optional `history` of pairs: ms-swift, and LLaMA-Factory's Alpaca rows."""

from typing import Any

from vlmprep.sources.containers.record import Columns, malformed
from vlmprep.sources.mapping.layouts.layout import Layout, RawTurn, as_context, as_list, exchange


def _turns(row: Columns, query: Any, response: Any) -> list[RawTurn]:
    turns = []
    for pair in as_list(row.get("history")):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise malformed("an entry of history is not a [query, response] pair")
        turns += exchange(*pair)
    if "instruction" in row and isinstance(detail := row.get("input"), str) and detail:
        query = f"{query}\n{detail}" if query else detail
    return (as_context(turns) if row.get("rejected_response") else turns) + exchange(query, response)


LAYOUT = Layout("query-response", (("query", "response"), ("instruction", "output")), _turns)
