"""The errors that reach a user as a message and not as a traceback."""


class BenchError(Exception):
    """Work that was asked for properly and failed. The command exits with 1."""


class InputError(BenchError):
    """A name, setting or file that cannot be used. The command exits with 2."""
