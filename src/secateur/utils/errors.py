"""The exception and the warning that describe a problem with the user's input.

A message names a Python parameter in backticks, as in "pass `day_first`". The command line replaces
that name by its flag.
"""


class InputError(ValueError):
    """Invalid data, file or parameter. The message states the cause and the fix.

    Any other exception from Secateur, except `OSError`, indicates a bug.
    """


class DataWarning(UserWarning):
    """The data is valid, but part of it was excluded or altered, or differs from training."""
