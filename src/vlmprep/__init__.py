"""Convert chat datasets to Energon shards, and check them against the training encoders.

Public are the names here, the commands in `vlmprep.api` and the encoders in `vlmprep.training`.
"""

from vlmprep.core.errors import UsageError, VlmprepError
from vlmprep.options.budget import Budget
from vlmprep.version import __version__

__all__ = ["Budget", "UsageError", "VlmprepError", "__version__"]
