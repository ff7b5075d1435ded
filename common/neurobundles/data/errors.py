"""The one error that users are meant to read."""

from collections.abc import Collection, Iterator


class Refusal(Exception):
    """An error in what the user gave, with a message that names the file or setting and the cause."""


def require_choice(setting: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise Refusal(f"--{setting} is {value!r}, but must be one of: {', '.join(choices)}")
    return value


def causes(error: BaseException) -> Iterator[BaseException]:
    """`error` and what it was raised from. MONAI wraps every error in one that names only the config item."""
    link: BaseException | None = error
    while link is not None:
        yield link
        link = link.__cause__


def refusal_behind(error: BaseException) -> Refusal | None:
    return next((cause for cause in causes(error) if isinstance(cause, Refusal)), None)


def cause_of(error: BaseException, path: object) -> str:
    """One line for a case that failed."""
    if refusal := refusal_behind(error):
        return str(refusal)
    *_, first = causes(error)
    text = " ".join(str(first).split())
    # PyTorch's allocators raise a plain RuntimeError.
    if isinstance(first, MemoryError) or "can't allocate memory" in text or "out of memory" in text:
        return f"{path}: memory ran out; segment it on a machine or in a job with more"
    return f"{path}: {type(first).__name__}: {text}"
