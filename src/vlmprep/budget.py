"""The trainer's limits on one sample."""

from dataclasses import dataclass, fields

from vlmprep.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Defaults are Megatron-Bridge's for Qwen-VL. `None` lifts a limit.

    Without `min_pixels` or `max_pixels`, the processor's own bound applies.
    """

    seq_length: int | None = 4096
    min_pixels: int | None = 200704
    max_pixels: int | None = 1003520
    max_num_images: int | None = 10
    max_num_frames: int | None = 60
    max_visual_tokens: int | None = 16384
    packing_buffer_size: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and value <= 0:
                raise UsageError(f"{flag(field.name)} is {value}. Give a number above 0, or 'none'.")
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise UsageError(
                f"--min-pixels ({self.min_pixels}) is above --max-pixels ({self.max_pixels}). "
                "Lower --min-pixels too."
            )
        if self.packing_buffer_size and self.seq_length is None:
            raise UsageError("Packing fills sequences of a fixed length. Give --seq-length a number.")


def require(holds: bool, setting: str, value: object, allowed: str) -> None:
    if not holds:
        raise UsageError(f"{flag(setting)} is {value}. It must be {allowed}.")


def require_at_least(least: int, **settings: int | None) -> None:
    for name, value in settings.items():
        require(value is None or value >= least, name, value, f"at least {least}")


def flag(setting: str) -> str:
    """The command-line spelling of a setting."""
    return "--" + setting.replace("_", "-")
