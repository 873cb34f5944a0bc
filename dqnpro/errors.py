"""The error that a command reports in one line, with exit status 2."""


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""
