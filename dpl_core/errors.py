"""Errors that are shown to users as they are, without a traceback."""


class InputError(Exception):
    """The job or its files are at fault. Each problem names the field or file, and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class WorkError(Exception):
    """Valid work could not be finished. The message gives the cause and the remedy."""


def describe(error: BaseException) -> str:
    if isinstance(error, InputError | WorkError):
        return str(error)
    return f"{type(error).__name__}: {error}"
