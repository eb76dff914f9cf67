"""Great Expectations' Data Docs, as one page that loads nothing from the network.

Its own site takes its styles and scripts from CDNs, so only its result tables are used.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from pathlib import Path
from typing import Any

from gpuledger.pipelines.quality.check import Outcome
from gpuledger.pipelines.storage.home import Home, move_into_place


def data_docs_file(home: Home) -> Path:
    return home.reports / "data-docs.html"


def write_data_docs(home: Home, outcomes: Sequence[Outcome], validations: Sequence[Any]) -> None:
    from jinja2 import Template

    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = Template(template, autoescape=True).render(
        now=datetime.now(UTC),
        outcomes=sorted(outcomes, key=lambda each: (not each.blocks, not each.problems)),
        validations=[(each, _result_tables(each)) for each in validations],
    )
    draft = data_docs_file(home).with_suffix(".tmp")
    draft.parent.mkdir(exist_ok=True)
    draft.write_text(page, encoding="utf-8")
    move_into_place(draft, data_docs_file(home))


def _result_tables(validation: Any) -> str:
    from great_expectations.render.renderer import ValidationResultsPageRenderer
    from great_expectations.render.view import DefaultJinjaPageView

    for result in (each.result for each in validation.results):
        # These hold the user's text, which Great Expectations does not escape.
        for count in result.get("partial_unexpected_counts", ()):
            count["value"] = escape(str(count.get("value")))
    document = ValidationResultsPageRenderer().render(validation)
    view = DefaultJinjaPageView()
    return "".join(
        view.render_content_block({}, block.to_json_dict(), content_block_id="results")
        for section in document.sections[1:]  # the first is an overview, with a logo and buttons
        for block in section.content_blocks
    )
