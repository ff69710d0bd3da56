"""Convert chat datasets to Energon shards, and check them against the training encoders.

Each function of `vlmprep.api` is a command, and the encoders are in `vlmprep.training`. Nothing else is public.
"""

from vlmprep.budget import Budget
from vlmprep.errors import UsageError, VlmprepError
from vlmprep.version import __version__

__all__ = ["Budget", "UsageError", "VlmprepError", "__version__"]
