"""The exception that makes every Energon release pass over a sample."""

from megatron import energon
from megatron.energon import errors

# In 7.3, the class that Energon exports is not the one that its loaders catch, and would count as a failure.
SKIP_CLASSES = tuple(dict.fromkeys([energon.SkipSample, getattr(errors, "SkipSample", energon.SkipSample)]))


class Skip(*SKIP_CLASSES):  # type: ignore[misc]
    pass
