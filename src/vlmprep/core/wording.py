"""Phrases that the terminal and the web pages share."""

from typing import Any


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)


def recipe_encoder_lines(result: dict[str, Any]) -> list[str]:
    """One line, or none where the counts are for a trainer's own encoder."""
    if not (theirs := result["recipe_encoder"]):
        return []
    verdicts, subject = theirs["verdicts"], f"Bridge's own encoder ({theirs['encoder']})"
    harmed = verdicts | {"ok": 0, "fitted": 0}
    if not any(harmed.values()):
        return [f"{subject} would alter or lose no sample."]
    causes = {each["code"]: each["samples"] for each in theirs["causes"] if each["verdict"] != "fitted"}
    return [
        f"{subject} would alter or lose {sum(harmed.values()):,} of {sum(verdicts.values()):,} samples: "
        f"{listed(harmed)} ({listed(causes)})."
    ]


def human_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def mapped_splits(splits: dict[str, str]) -> str:
    return ", ".join(name if name == split else f"{name} -> {split}" for name, split in splits.items())
