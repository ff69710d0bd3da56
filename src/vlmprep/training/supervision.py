"""Find the tokens that the loss is taken on."""

from typing import Any

import torch

from vlmprep.models.families.family import ChatFormat


def supervised_mask(ids: list[int], tokenizer: Any, chat: ChatFormat) -> torch.Tensor:
    """True for each token of an answer, its end token included."""
    openings = (chat.answer_start + chat.empty_reasoning, chat.answer_start)
    markers = {text: tokenizer.encode(text, add_special_tokens=False) for text in openings}
    turn_start, turn_end = tokenizer.convert_tokens_to_ids([chat.turn_start, chat.answer_end])
    mask = torch.zeros(len(ids), dtype=torch.bool)
    for position in (index for index, token in enumerate(ids) if token == turn_start):
        # Compared as text, since an answer's start can merge with the marker's last token.
        opening = tokenizer.decode(ids[position : position + len(openings[0])])
        marker = next((tokens for text, tokens in markers.items() if opening.startswith(text)), None)
        if marker is None:
            continue
        start = position + _shared_length(marker, ids[position : position + len(marker)])
        end = _index_after(ids, turn_end, start)
        if chat.after_answer and tokenizer.decode(ids[end : end + 1]) == chat.after_answer:
            end += 1
        mask[start:end] = True
    return mask


def _shared_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, len(second))


def _index_after(ids: list[int], token: int, start: int) -> int:
    try:
        return ids.index(token, start) + 1
    except ValueError:
        return len(ids)
