"""Errors that users are meant to read."""


class RainmapError(Exception):
    """A run cannot go on. The message names the place, the cause and the remedy."""


class UsageError(RainmapError, ValueError):
    """The call itself is wrong, such as a mistyped option. The command line exits with 2."""
