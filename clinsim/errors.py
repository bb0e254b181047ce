"""The one error type for mistakes that the user can fix."""


class ClinsimError(Exception):
    """Names a cause and its fix, and never quotes a sentence. The command line prints it and exits 2."""
