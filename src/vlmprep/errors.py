"""Failures that a user can act on. The command line prints them without a traceback."""


class VlmprepError(Exception):
    """The job failed, or the data failed a check."""

    exit_code = 1


class UsageError(VlmprepError):
    """Wrong usage, an unreadable source, or settings that conflict with the output folder."""

    exit_code = 2
