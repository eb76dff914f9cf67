"""What an ingest loaded, in counts and in words."""

from collections import Counter
from dataclasses import dataclass, field

from gpuledger.reports.formats import counted


@dataclass
class IngestResult:
    files_by_label: Counter[str] = field(default_factory=Counter)
    rows_by_label: Counter[str] = field(default_factory=Counter)
    rows_skipped: int = 0
    files_unchanged: int = 0
    files_skipped: int = 0

    def add(self, other: "IngestResult") -> None:
        self.files_by_label.update(other.files_by_label)
        self.rows_by_label.update(other.rows_by_label)
        self.rows_skipped += other.rows_skipped
        self.files_unchanged += other.files_unchanged
        self.files_skipped += other.files_skipped

    def describe(self) -> str:
        lines = [
            f"Loaded {counted(files, label)}"
            + (f" ({counted(rows, 'row')})" if (rows := self.rows_by_label[label]) else "")
            for label, files in self.files_by_label.items()
        ]
        if self.rows_skipped:
            lines.append(f"Skipped {counted(self.rows_skipped, 'bad row')}")
        if self.files_unchanged:
            lines.append(f"Already loaded: {counted(self.files_unchanged, 'file')}")
        if self.files_skipped:
            lines.append(f"Skipped {counted(self.files_skipped, 'other file')}")
        return "\n".join(lines)
