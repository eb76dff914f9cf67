"""What the assets share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home

WRITER_POOL = "gpuledger"
RETRIES = 3
FIRST_WAIT_SECONDS = 30


class HomeResource(dg.ConfigurableResource[Home]):
    """The gpuledger home. With no folder, it is the one in GPULEDGER_HOME when a run starts."""

    folder: str | None = None

    def locate(self) -> Home:
        return Home.at(Path(self.folder) if self.folder else None)

    def create_resource(self, context: dg.InitResourceContext) -> Home:
        return self.locate()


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
    """Shows an error that the user can fix as a message, with no traceback."""
    try:
        yield
    except GpuledgerError as error:
        raise dg.Failure(str(error)) from None
