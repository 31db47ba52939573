"""The one exception that reaches users."""


class UserError(Exception):
    """Bad input or surroundings. The message is one line that names the cause; commands print it and exit 2."""
