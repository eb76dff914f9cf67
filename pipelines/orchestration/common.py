"""What the assets share."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.progress import Progress

WRITER_POOL = "gpuledger"
RETRIES = 3
FIRST_WAIT_SECONDS = 30


class LoggedProgress(Progress):
    def note(self, message: str) -> None:
        dg.get_dagster_logger().info(message)

    def warn(self, message: str) -> None:
        dg.get_dagster_logger().warning(message)


def retry_if_any_left(context: dg.AssetExecutionContext, cause: str) -> None:
    if context.retry_number < RETRIES:
        context.log.warning(cause)
        wait = FIRST_WAIT_SECONDS * 2**context.retry_number
        raise dg.RetryRequested(max_retries=RETRIES, seconds_to_wait=wait)


@contextmanager
def plain_failures() -> Iterator[None]:
    """Shows a user's mistake as its message."""
    try:
        yield
    except GpuledgerError as error:
        raise dg.Failure(str(error)) from None
