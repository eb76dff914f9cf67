"""Progress, notes and warnings on stderr."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from gpuledger.pipelines.progress import Item, Progress
from gpuledger.reports.render.tables import printable

_MAX_MESSAGES = 25


class ConsoleProgress(Progress):
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True, highlight=False)
        self._shown = {"Note": 0, "Warning": 0}

    def say(self, message: str) -> None:
        self._console.print(Text(printable(message)))

    def note(self, message: str) -> None:
        self._show("Note", "cyan", message)

    def warn(self, message: str) -> None:
        self._show("Warning", "yellow", message)

    def track(self, items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
        with bars.Progress(
            bars.TextColumn(description),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        ) as bar:
            yield from bar.track(items, total)

    @contextmanager
    def working(self, description: str) -> Iterator[None]:
        with self._console.status(description):
            yield

    def _show(self, label: str, colour: str, message: str) -> None:
        self._shown[label] += 1
        if self._shown[label] <= _MAX_MESSAGES:
            self._console.print(Text.assemble((f"{label}: ", colour), printable(message)))
        elif self._shown[label] == _MAX_MESSAGES + 1:
            hint = " `gpuledger status` lists those about loaded files." * (label == "Warning")
            self.say(f"Further {label.lower()}s are not shown.{hint}")
