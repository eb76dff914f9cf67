"""The figures in sentences: headings that state the finding, and the next useful step."""

from datetime import date
from decimal import Decimal

from gpuledger.reports import formats
from gpuledger.reports.categories import CATEGORIES
from gpuledger.reports.figures import NO_MACHINE, Figures, Part, Split


def period(figures: Figures) -> str:
    if figures.month:
        return formats.month(figures.month)
    if figures.first_day is None or figures.last_day is None:
        return "No GPU time yet"
    if figures.first_day == figures.last_day:
        return formats.day(figures.first_day)
    return f"{formats.day(figures.first_day)} to {formats.day(figures.last_day)}"


def headline(part: Part) -> str:
    unit, whole = part.unit, part.whole
    if not whole.by_category:
        return "No GPU spend was found on this bill"
    total = unit.phrase(whole.total)
    opening = f"GPUs cost {total}, and" if unit.is_money else f"Of {total} with no price,"
    if whole.waste is None:
        return f"{opening} {'waste is not measured' if unit.is_money else 'none can be judged'} yet"
    bound = "at least " if whole.unobserved > whole.total / 10 else ""
    if not whole.waste:
        return f"{opening} no waste was found{' in what could be observed' if bound else ''}"
    share = formats.percent(whole.waste, whole.total)
    if unit.is_money:
        return f"{opening} {bound}{unit.phrase(whole.waste)} of that ({share}) was waste"
    return f"{opening} {bound}{unit.cell(whole.waste)} ({share}) were waste"


def categories(part: Part) -> str:
    wasted = {
        name: amount for name, amount in part.whole.by_category.items() if CATEGORIES[name].is_waste
    }
    if not any(wasted.values()):
        return f"{part.unit.noun} by category"
    name = max(wasted, key=lambda name: wasted[name])
    return (
        f"The largest waste is {CATEGORIES[name].label.lower()}: {part.unit.phrase(wasted[name])}"
    )


def leader(part: Part, splits: list[Split], noun: str) -> str:
    """Which team or instance has the most waste or, with next to none found, the most spend."""
    first = max(splits, key=lambda split: (split.waste or Decimal(0), split.total))
    is_compared = (first.waste or 0) > part.whole.total / 100 and len(splits) > 1
    if not is_compared:
        first = max(splits, key=lambda split: split.total)
    share = formats.percent(first.total, part.whole.total)
    wasted = part.unit.phrase(first.waste or Decimal(0))
    if first.label in ("unowned", NO_MACHINE):
        if is_compared:
            return f"{wasted} of the waste belongs to no {noun}"
        return f"{share} of {part.unit.noun} has no {noun}"
    name = f"{noun.capitalize()} {first.label.partition(' · ')[0]}"
    if is_compared:
        return f"{name} has the most waste: {wasted}"
    return f"{name} accounts for {share} of {part.unit.noun}"


def days(part: Part) -> str:
    peak = max(part.days, key=lambda split: split.total)
    when = formats.day(date.fromisoformat(peak.label))
    if len(part.days) == 1:
        return f"All {part.unit.noun} fell on {when}"
    return f"Daily {part.unit.noun} peaked on {when}, at {part.unit.phrase(peak.total)}"


def wasteful_runs(part: Part) -> str:
    wasted = sum(run["waste"] for run in part.wasteful_runs)
    share = formats.percent(wasted, part.whole.waste or 0)
    verb = "holds" if len(part.wasteful_runs) == 1 else "hold"
    return f"{formats.counted(len(part.wasteful_runs), 'run')} {verb} {share} of the waste"


def outcomes(part: Part) -> str:
    stopped = sum(
        (split.total for split in part.outcomes if split.label in ("cancelled", "timeout")),
        Decimal(0),
    )
    if not stopped:
        return "How the runs ended"
    share = formats.percent(stopped, part.whole.total)
    return f"Runs that were cancelled or timed out took {share} of {part.unit.noun}"


def coverage(figures: Figures) -> str:
    if not figures.coverage("sampled_gpu_hours"):
        return "No GPU time has usable samples"
    share = formats.percent(figures.coverage("sampled_gpu_hours"), figures.coverage("gpu_hours"))
    return f"GPU samples cover {share} of GPU-hours"


def next_steps(figures: Figures) -> list[str]:
    """What would sharpen the answer, the most useful first."""
    kinds = {notice["kind"] for notice in figures.notices}
    has_gpus = any(part.whole.by_category for part in figures.parts)
    has_prices = any(part.unit.is_money for part in figures.parts)
    steps = []
    if not has_gpus and "a bill" in figures.sources:
        return ["Load the bill of the account that runs your GPU machines."]
    if {"unmatched_host", "unmatched_resource"} <= kinds:
        steps.append(
            "Tie the unmatched hosts to their billed machines with a hosts file "
            "(host,resource_id). `gpuledger status` lists both."
        )
    if not has_prices:
        steps.append(
            "Load a bill, or add a [[rate_card]] entry to gpuledger.toml (`gpuledger init` writes "
            "one to fill in), to turn GPU-hours into money."
        )
    if "GPU samples" not in figures.sources:
        steps.append("Load nvidia-smi logs to measure idle time and unused GPUs.")
    if "job records" not in figures.sources:
        steps.append("Load sacct output or a runs file to see each run's cost and its lost work.")
    elif "job logs" not in figures.sources and any(
        split.label == "failed" for part in figures.parts for split in part.outcomes
    ):
        steps.append("Load the failed jobs' logs to tell out-of-memory failures from crashes.")
    if "GPU samples" in figures.sources and "unmatched_resource" in kinds:
        steps.append(
            "Collect GPU samples on the billed machines that have none. `gpuledger status` "
            "lists them."
        )
    return steps
