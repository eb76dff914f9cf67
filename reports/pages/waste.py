"""Where the money went: the categories, how sure they are, and the spend by outcome and GPU."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from gpuledger.models.categories import Category
from gpuledger.reports import findings, formats
from gpuledger.reports.categories import (
    GPU_CATEGORIES,
    fill_of,
    label_of,
    meaning_of,
    outcome_label,
    reason_label,
)
from gpuledger.reports.document import (
    Block,
    Cell,
    Column,
    Folded,
    Heading,
    Line,
    Section,
    Table,
    Text,
)
from gpuledger.reports.pages import elements as put
from gpuledger.reports.pages.privacy import is_impersonal
from gpuledger.reports.queries.figures import UNKNOWN_MODEL, Figures, Part, Split

_MODELS_SHOWN = 12
_MACHINES_FOLDED = 100
_PLAIN_REASONS = {
    "unallocated": "not given to any job",
    "held_idle": "given to a job, and left unused",
    "hung": "the job had frozen",
    "stalled": "the job mostly waited",
}


def section(figures: Figures, part: Part) -> Section:
    blocks = [
        _categories(figures, part),
        *_certainty(part),
        *_outcomes(figures, part),
        *_gpu_models(part),
        *_wasteful_runs(part),
        *_machines(part),
    ]
    topic = "Where the money went" if part.unit.is_money else "Where the time went"
    return Section(topic, findings.categories(part), blocks)


def _categories(figures: Figures, part: Part) -> Table:
    unit, whole = part.unit, part.whole

    def amounts(total: Decimal | None, estimated: Decimal | None, otherwise: Cell) -> list[Cell]:
        measured = None if estimated is None or total is None else total - estimated
        return [
            put.amount(unit, total, otherwise),
            put.share(total, whole.total) if total else put.BLANK,
            *(
                put.amount(unit, each) if total and estimated is not None else put.BLANK
                for each in (measured, estimated)
            ),
        ]

    def lines(category: Category) -> Iterator[Line]:
        total = whole.by_category.get(category.name)
        estimated = part.estimated_by_category.get(category.name, Decimal(0))
        if total or (category.is_waste and (unit.is_money or category.needs != "a bill")):
            name = Cell(label_of(category.name), fill=fill_of(category.name))
            meaning = Cell(note=meaning_of(category.name))
            otherwise = put.why_none(figures, whole, category)
            cells = amounts(total, estimated if category.is_waste else None, otherwise)
            yield Line([name, meaning, *cells])
        reasons = {
            split.label: amount
            for split in part.reasons
            if (amount := split.by_category.get(category.name))
        }
        if category.needs == "GPU samples" and len(reasons) > 1:
            for reason, amount in sorted(reasons.items(), key=lambda each: -each[1]):
                cells = amounts(amount, None, put.DASH)
                label = _PLAIN_REASONS.get(reason) or reason_label(reason)
                yield Line([Cell(label), put.BLANK, *cells], "detail")

    wastes = [category for category in GPU_CATEGORIES if category.is_waste]
    rows = [line for category in wastes for line in lines(category)]
    estimated = sum(
        (part.estimated_by_category.get(each.name, Decimal(0)) for each in wastes), Decimal(0)
    )
    all_waste = amounts(whole.waste, estimated, put.waste_amount(unit, whole.waste))
    rows.append(Line([Cell("All waste"), put.BLANK, *all_waste], "sum"))
    rows += [line for each in GPU_CATEGORIES if not each.is_waste for line in lines(each)]
    rows.append(Line([Cell("Total"), put.BLANK, *amounts(whole.total, None, put.DASH)], "sum"))
    columns = [
        put.words("Category", 1.1),
        put.words("What it is", 1.6, is_minor=True),
        Column(unit.column),
        Column("Share"),
        put.minor("Measured"),
        put.minor("Estimated"),
    ]
    return put.without_empty_columns(Table(columns, rows, is_sortable=False))


def _certainty(part: Part) -> Iterator[Block]:
    unit, low, high = part.unit, part.waste_range["low"], part.waste_range["high"]
    if unit.is_money and part.whole.waste and (cash := part.waste_by_kind.get("cash")):
        yield Text(
            f"{formats.percent(cash.total, part.whole.waste)} of the waste added to the bill; the "
            "rest used capacity that was paid for either way. The actions say what can be saved."
        )
    if high and low != high:
        strict = f"would be {unit.phrase(low)}" if low else "would be none"
        yield Text(
            f"On a strict reading, waste {strict}; on a loose one, {unit.phrase(high)}. The strict "
            "reading counts only what was measured, and needs idle spells twice as long. The loose "
            "one adds every short pause, and all that a failed, cancelled or timed-out run is not "
            "known to have saved."
        )
    if part.lost_work["assumed"] and part.lost_work["assumed"] != part.lost_work["at_most"]:
        yield Text(
            f"{formats.counted(part.lost_work['attempts'], 'attempt')} lost work and recorded no "
            f"checkpoint. The loss is taken as {unit.phrase(part.lost_work['assumed'])}; if "
            f"nothing was saved, it is {unit.phrase(part.lost_work['at_most'])}.",
            "note",
        )


def _outcomes(figures: Figures, part: Part) -> Iterator[Block]:
    if not part.outcomes:
        yield Heading("Cancelled and timed-out runs cannot be shown")
        has_records = "job records" in figures.sources
        yield Text(
            "No recorded run is matched to these machines."
            if has_records
            else "This needs job records.",
            "callout",
        )
        return
    yield Heading(findings.outcomes(part))
    yield put.split_table(
        "How the run ended",
        part.outcomes,
        part.unit,
        lambda outcome: Cell(formats.sentence_case(outcome_label(outcome))),
    )
    yield Text(
        "Only time held by a recorded run. A long run that was cancelled or timed out may have "
        "been useful, so that alone is not called waste.",
        "note",
    )


def _gpu_models(part: Part) -> Iterator[Block]:
    known = [split for split in part.gpu_models if split.label != UNKNOWN_MODEL]
    if not known or part.whole.total <= 0:
        return
    unit, first = part.unit, known[0]
    share = formats.percent(first.total, part.whole.total)
    yield Heading(f"{first.label} machines took {share} of {unit.noun}")
    yield put.split_table("GPU model", part.gpu_models, unit, most=_MODELS_SHOWN)
    if Split.of_all("", part.gpu_models).total != part.whole.total:
        yield Text("Overhead and unused commitments are left out.", "note")


def _machines(part: Part) -> Iterator[Block]:
    if len(part.machines) < 2 or part.whole.total <= 0:
        return
    labelled = []
    for rank, split in enumerate(part.machines, start=1):
        name, _, kind = split.label.rpartition("\n")
        shown = name if is_impersonal(name) else f"Machine {rank}"
        labelled.append(replace(split, label=" · ".join(filter(None, [shown, kind]))))
    table = put.split_table("Machine", labelled, part.unit, most=_MACHINES_FOLDED)
    yield Folded(f"For engineers: {part.unit.noun} by instance", table)


def _wasteful_runs(part: Part) -> Iterator[Block]:
    if not part.wasteful_runs:
        return
    runs, unit = part.wasteful_runs, part.unit
    share = formats.percent(sum(run["waste"] for run in runs), part.whole.waste or 0)
    verb = "holds" if len(runs) == 1 else "hold"
    yield Heading(f"{formats.counted(len(runs), 'run')} {verb} {share} of the waste")
    lines = [
        Line(
            [
                Cell(run["run_id"]) if is_impersonal(run["run_id"]) else put.absent("not named"),
                Cell(run["team"]),
                Cell(outcome_label(run["outcome"])),
                Cell(reason_label(run["reason"]), fill=fill_of(run["category"])),
                put.amount(unit, run["total"]),
                put.amount(unit, run["waste"]),
            ]
        )
        for run in runs
    ]
    columns = [put.words("Run"), put.words("Owner"), put.words("Outcome", is_minor=True)]
    columns += [put.words("Main waste", 1.3), put.minor(unit.column), Column("Waste")]
    yield Folded("For engineers: those runs", Table(columns, lines))
    yield Text("Each team's page names its runs and machines, and who ran them.", "note")
