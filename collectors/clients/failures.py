"""Error handling for collectors: clear messages, raised after collecting what they can."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuledger.models.errors import GpuledgerError, TransientError


@contextmanager
def well_formed(subject: str) -> Iterator[None]:
    """Wraps code that parses a reply, and replaces any error with a safe message.

    A missing or mistyped field can make the code or the SDK raise anything, and that error's text
    may quote a secret.
    """
    try:
        yield
    except (GpuledgerError, OSError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise GpuledgerError(
            f"The reply for {subject} is not in the form expected ({type(error).__name__}), and "
            "was not stored. Check the address in the settings. If it is right, please report this."
        ) from error


class Failures:
    """Lets a collector go on past one month, account or region that fails, and fail at the end."""

    def __init__(self) -> None:
        self._errors: list[GpuledgerError] = []

    @contextmanager
    def kept(self) -> Iterator[None]:
        try:
            yield
        except GpuledgerError as error:
            self._errors.append(error)

    def raise_any(self) -> None:
        if self._errors:
            is_transient = all(isinstance(error, TransientError) for error in self._errors)
            messages = dict.fromkeys(map(str, self._errors))
            raise (TransientError if is_transient else GpuledgerError)("\n".join(messages))
