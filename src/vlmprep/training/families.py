"""How each model family marks answers and media in its prompt."""

from dataclasses import dataclass
from typing import Any

from vlmprep.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    processors: tuple[str, ...]
    answer_markers: tuple[str, ...]
    """What stands before an answer, longest first."""
    answer_end: str = "<|im_end|>"
    newline_after_answer: bool
    media_start: str
    media_end: str
    sized_by_budget: bool
    """Whether `min_pixels` and `max_pixels` apply to images."""

    def has(self, processor: Any) -> bool:
        return any(base.__name__ in self.processors for base in type(processor).__mro__)

    def require(self, processor: Any) -> None:
        if not self.has(processor):
            raise UsageError(
                f"{type(processor).__name__} is not a {self.name} processor of transformers. Load one of "
                f"{', '.join(self.processors)} with AutoProcessor, without trust_remote_code."
            )


QWEN = Family(
    name="Qwen-VL",
    processors=("Qwen3VLProcessor", "Qwen2_5_VLProcessor", "Qwen2VLProcessor"),
    answer_markers=("<|im_start|>assistant\n",),
    newline_after_answer=True,
    media_start="<|vision_start|>",
    media_end="<|vision_end|>",
    sized_by_budget=True,
)

_KIMI_ROLE = "<|im_assistant|>assistant<|im_middle|>"
KIMI = Family(
    name="Kimi-K2.5",
    processors=("Kimi_K25Processor",),
    answer_markers=(_KIMI_ROLE + "<think></think>", _KIMI_ROLE),
    newline_after_answer=False,
    media_start="<|media_begin|>",
    media_end="<|media_end|>",
    sized_by_budget=False,
)
