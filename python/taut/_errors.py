"""The errors that Taut raises. Each names `taut` as its module, so tracebacks read `taut.Error`."""


class Error(Exception):
    """Every failure. Raised as it is for faults of the system, such as a missing file."""

    __module__ = "taut"


class ModelError(Error):
    """The model is damaged or contradicts itself."""

    __module__ = "taut"


class InputError(Error):
    """The data or an argument does not suit the model."""

    __module__ = "taut"


class UnsupportedError(Error):
    """The request is valid, but Taut cannot carry it out."""

    __module__ = "taut"


class BudgetError(Error):
    """The job does not fit in the memory that was named. `minimum_bytes` is a budget that works."""

    __module__ = "taut"

    def __init__(self, message: str, minimum_bytes: int) -> None:
        super().__init__(message, minimum_bytes)
        self.minimum_bytes = minimum_bytes

    def __str__(self) -> str:
        return str(self.args[0])
