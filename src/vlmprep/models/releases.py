"""The releases of transformers, whose processors differ in what they make of a turn or a video."""

import re
from typing import NamedTuple

from vlmprep.core.errors import UsageError


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, version: str) -> "Release":
        numbers = re.match(r"(\d+)\.(\d+)", version)
        if not numbers or (release := cls(int(numbers[1]), int(numbers[2]))) < OLDEST:
            raise UsageError(
                f"The trainer's transformers is given as '{version}'. Use {OLDEST} or later, and give "
                "--transformers-version a version such as 5.23."
            )
        return release

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST = Release(5, 18)
NEWEST_KNOWN = Release(5, 27)
"""Later releases are taken to behave as this one does."""
WITH_BRIDGE = Release(5, 23)
"""The newest that Megatron-Bridge 0.8.0 admits."""

ALIASES_REASONING = Release(5, 21)
"""Since then, a template finds reasoning in `reasoning_content` whichever field a turn has it in."""
CHECKS_MESSAGES = Release(5, 23)
"""Since then, a turn's null fields are dropped, and any placeholder without its media raises."""
UNWRAPS_VIDEO = Release(5, 25)
"""Since then, Qwen3-VL's processor removes the markers that the template puts around a video."""
TEXT_CHANGES = (ALIASES_REASONING, CHECKS_MESSAGES, UNWRAPS_VIDEO)
