"""The one error that users are meant to read."""

from collections.abc import Collection


class Refusal(SystemExit):
    """A fault in what the user gave, with a message that names the file or setting and the cause.

    MONAI wraps every `Exception` in pages of traceback. A `SystemExit` passes through it, prints
    its message alone and sets the exit status to 1.
    """


def require_choice(setting: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise Refusal(f"--{setting} is {value!r}, but must be one of: {', '.join(choices)}")
    return value


def cause_of(error: BaseException, path: object) -> str:
    """One line for a case that failed. MONAI wraps an unforeseen error in one that names only the transform."""
    if isinstance(error, Refusal):
        return str(error)
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{path}: {type(error).__name__}: {' '.join(str(error).split())}"
