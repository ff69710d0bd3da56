"""The trainer's limits on one sample."""

from dataclasses import dataclass

from vlmprep.core.errors import UsageError
from vlmprep.options.groups import Limits


@dataclass(frozen=True, kw_only=True)
class Budget(Limits):
    """Defaults are those of vlmprep's encoders. `None` lifts a limit.

    Without `min_pixels` or `max_pixels`, the processor's own bound applies.

    >>> Budget(seq_length=8192, max_num_images=16)
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise UsageError(
                f"--min-pixels ({self.min_pixels}) is above --max-pixels ({self.max_pixels}). "
                "Lower --min-pixels too."
            )
        if self.packing_buffer_size and self.seq_length is None:
            raise UsageError("Packing fills sequences of a fixed length. Give --seq-length a number.")
