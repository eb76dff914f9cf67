"""The look of the report."""

from pathlib import Path

from gpuledger.models.settings.base import Section


class Report(Section):
    font_folders: tuple[Path, ...] = ()
    use_system_fonts: bool = True
