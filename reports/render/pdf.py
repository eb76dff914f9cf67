"""A document as a PDF, set by typst, which needs no browser and no system library."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from gpuledger.reports.document import Document, Folded

_PROBE = b"#sys.inputs.text"
_EXAMPLES_SHOWN = 5


class PdfWriter:
    """Finds the fonts once, for any number of documents."""

    def __init__(self, font_folders: Sequence[Path], use_system_fonts: bool) -> None:
        import typst

        fonts = typst.Fonts(use_system_fonts, font_paths=list(font_folders))
        self._template = (
            files("gpuledger.reports.render") / "templates" / "report.typ"
        ).read_bytes()
        self._compiler = typst.Compiler(font_paths=fonts)
        self._unusual_words: set[str] = set()

    def render(self, document: Document) -> bytes:
        # As data, never as source, so that markup in a name is printed and not run.
        data = json.dumps(document, default=_as_plain_data, ensure_ascii=False)
        self._unusual_words.update(
            word for word in re.findall(r'[^\s"\\]+', data) if not word.isascii()
        )
        pdf = self._compiler.compile(self._template, sys_inputs={"document": data}, pdf_tags=False)
        assert isinstance(pdf, bytes)
        return pdf

    def words_without_glyphs(self) -> list[str]:
        """A few of the words rendered so far that no font could draw."""
        return list(islice(self._undrawable(sorted(self._unusual_words)), _EXAMPLES_SHOWN))

    def _undrawable(self, words: list[str]) -> Iterator[str]:
        import typst

        try:
            # typst reports a missing glyph only for PDF/A. Otherwise it just draws a box.
            self._compiler.compile(
                _PROBE, sys_inputs={"text": " ".join(words)}, pdf_standards=["a-2b"], timestamp=0
            )
        except typst.TypstError:
            if len(words) <= 1:
                yield from words
            else:
                yield from self._undrawable(words[: len(words) // 2])
                yield from self._undrawable(words[len(words) // 2 :])


def _as_plain_data(part: object) -> dict[str, Any]:
    if isinstance(part, Folded):
        return {"kind": part.kind}
    assert is_dataclass(part)
    return {field.name: getattr(part, field.name) for field in fields(part)}
