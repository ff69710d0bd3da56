"""How a row's columns spell a conversation. To add a layout, write a `Layout` in a file here and list it."""

from vlmprep.sources.mapping.layouts import (
    caption,
    messages,
    prompt_completion,
    query_response,
    question_answer,
    turn_pairs,
)
from vlmprep.sources.mapping.layouts.layout import Layout

LAYOUTS: dict[str, Layout] = {
    module.LAYOUT.name: module.LAYOUT
    for module in (messages, turn_pairs, query_response, prompt_completion, question_answer, caption)
}
