"""The exceptions that Tragus raises on purpose."""


class InputError(ValueError):
    """Bad usage, configuration or input. The message says what was found and what to do."""


class InstallationError(RuntimeError):
    """The compiled kernels are missing, stale, or built for instructions that this CPU lacks."""


def require(condition: bool, message: str) -> None:
    """Raise `InputError` with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)
