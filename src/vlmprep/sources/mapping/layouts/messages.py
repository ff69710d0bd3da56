"""A list of turns: Mantis, LLaVA, ShareGPT, Qwen-VL, LLaMA-Factory, TRL and OpenAI."""

from vlmprep.sources.mapping.layouts.layout import Layout, as_objects

LAYOUT = Layout(
    "messages",
    (("conversation",), ("conversations",), ("messages",)),
    lambda row, turns: as_objects(turns),
)
