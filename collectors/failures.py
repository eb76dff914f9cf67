"""Lets a collector go on past one month, account or region that fails, and fail at the end."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuledger.models.errors import GpuledgerError, TransientError


class Failures:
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
