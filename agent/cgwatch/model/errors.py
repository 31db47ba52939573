"""The one exception that reaches users, and how a long-running part reports an error that it survives."""

from collections.abc import Callable


class UserError(Exception):
    """Bad input or surroundings. The message is one line that names the cause; commands print it and exit 2."""


class AgentError(UserError):
    """An agent gave no answer that can be used. `problem` is a phrase such as "did not answer: timed out"."""

    def __init__(self, address: str, problem: str) -> None:
        super().__init__(f"the agent at {address} {problem}")
        self.problem = problem


OnError = Callable[[str, Exception], None]
"""Takes a fixed event name, such as "survey failed", and the error. May be called on any thread."""


def is_defect(error: BaseException) -> bool:
    """Whether the fault lies in our code, so that a traceback helps, and not in the input or the surroundings."""
    return not isinstance(error, UserError | OSError)


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if is_defect(error) else str(error)


def describe(error: Exception) -> str:
    """Return the one line that a user reads about an error that ended a command."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"internal error: {type(error).__name__}: {error} (CGWATCH_TRACEBACK=1 shows where)"
