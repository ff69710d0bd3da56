"""Seeded conversations that vary all that a template, a tokenizer or a collate may trip over."""

import json
import random

from tests.factories.energon import members
from tests.factories.images import jpeg
from tests.factories.published import ADDED, SPECIAL

_EDGES = ["\n", " ", "\n\n", " \n", "\r\n", "\t", "  ", "\n ", "\u00a0", "\u2028", "\r", "\u3000"]
_WORDS = [
    *("What is this?", "A red mug.", "It's 3.14, or 1,000", "B", "?!", "(10,20),(300,400)", "don't", "'s"),
    *("这是什么", "日本語のテキスト。", "한국어", "Привет, мир", "مرحبا", "नमस्ते दुनिया", "สวัสดี", "👩‍👩‍👧 🙂"),
    *(
        "cafe\u0301",
        "\u0301",
        "ǅ ß ﬁ",
        "```py\nx = 1\n```",
        "a  b   c",
        "one\n\ntwo",
        "<b>",
        "<",
        "assistant",
        "user\n",
    ),
]
_TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
_ORDERS = [
    *["ua"] * 6,
    *["uaua"] * 6,
    *("sua", "suaua", "uauaua", "uua", "uaa", "uau", "aua", "a", "u", "sa", "usa", "ssua", "uas", "uasua"),
    *("ucta", "suctta", "uctaua", "uct", "uc", "uta", "dua", "uaxa", "xua", "uadua"),
]
_ROLES = {
    "u": "user",
    "a": "assistant",
    "c": "assistant",
    "s": "system",
    "t": "tool",
    "d": "developer",
    "x": "bystander",
}
_QWEN_TOKENS = (*SPECIAL, *ADDED, "<|im_start|>user\n")
_SIZES = [(64, 64), (96, 64), (50, 70), (112, 112), (128, 30)]


class _Writer:
    def __init__(self, rng, tokens, chance):
        self.rng, self.tokens, self.chance = rng, tokens, chance

    def maybe(self, chance, choices):
        return self.rng.choice(choices) if self.rng.random() < chance else ""

    def text(self):
        rng = self.rng
        pieces = rng.choices(_WORDS, k=rng.choice([0, *[1] * 20, *[2] * 10, 3, 3, 3]))
        if rng.random() < self.chance:
            pieces.insert(rng.randint(0, len(pieces)), rng.choice(self.tokens))
        return self.maybe(0.15, _EDGES) + rng.choice([" ", "", "\n"]).join(pieces) + self.maybe(0.15, _EDGES)

    def turn(self, letter):
        rng, turn = self.rng, {"role": _ROLES[letter]}
        pieces = [self.text()]
        while rng.random() < (0.4 if letter == "u" else 0.03) and len(pieces) < 5:
            pieces.insert(rng.randint(0, len(pieces)), rng.choice(["<image>", "<image>", "<video>"]))
            pieces.insert(rng.randint(0, len(pieces)), self.maybe(0.4, [self.text(), "\n", " "]))
        if letter in "ac" and (form := rng.random()) < 0.25:
            thought = self.text()
            if form < 0.1:
                turn[rng.choice(["reasoning_content"] * 3 + ["thinking"])] = thought
            else:
                forms = ["<think>\n{}\n</think>\n\n", "<think>{}</think>", "{}</think>", "<think>{}"]
                pieces.insert(0, rng.choice(forms).format(thought))
        if letter == "c":
            arguments = {"at": self.text()}
            call = {"name": "look", "arguments": rng.choice([arguments, arguments, json.dumps(arguments)])}
            turn["tool_calls"] = [{"type": "function", "function": call}] * rng.randint(1, 2)
            if rng.random() < 0.5:
                return turn | {"content": rng.choice(["", "", None])}, []
        tags = [piece for piece in pieces if piece in ("<image>", "<video>")]
        if rng.random() < 0.8:
            return turn | {"content": "".join(pieces)}, tags
        parts = [{"type": p[1:-1]} if p in tags else {"type": "text", "text": p} for p in pieces]
        return turn | {"content": parts}, tags


def awkward_conversations(count, seed=0, tokens=_QWEN_TOKENS, clips=True, chance=0.08):
    """By key: the conversation as it is stored, its images, and the frames of its videos.

    `chance` is that of a text to hold one of `tokens`.
    """
    conversations = {}
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        writer, order = _Writer(rng, tokens, chance), rng.choice(_ORDERS)
        turns, tags = zip(*map(writer.turn, order), strict=True)
        tags = [tag for own in tags for tag in own]
        miscount = rng.choice([0] * 40 + [1, -1])
        images = [jpeg(*rng.choice(_SIZES)) for _ in range(tags.count("<image>") + miscount)]
        videos = [
            [jpeg(*rng.choice(_SIZES))] * rng.choice([1, 2, 3, 4, 4, 6]) for _ in range(tags.count("<video>"))
        ]
        has_tools = rng.random() < (0.7 if "c" in order else 0.03)
        stored = {"messages": list(turns), "tools": _TOOLS} if has_tools else list(turns)
        if clips or not videos:
            conversations[f"{seed}-{number}"] = stored, images, videos
    return conversations


def awkward_samples(count, seed=0, **options):
    return {key: members(*parts) for key, parts in awkward_conversations(count, seed, **options).items()}


def awkward_rows(count, seed=0):
    """The same as a converter's source, with each video as a list of frames."""
    for key, (stored, images, videos) in awkward_conversations(count, seed).items():
        columns = stored if isinstance(stored, dict) else {"messages": stored}
        yield columns | {"id": key, "images": images, "videos": videos}
