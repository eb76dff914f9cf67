"""The figures in sentences: headings that state the finding, and the next useful step."""

from datetime import date
from decimal import Decimal

from gpuledger.models.categories import CATEGORIES
from gpuledger.reports import formats
from gpuledger.reports.categories import label_of
from gpuledger.reports.formats import Unit
from gpuledger.reports.queries.figures import UNOWNED, Figures, Part, Split


def period(figures: Figures) -> str:
    if figures.month:
        return formats.month(figures.month)
    if figures.first_day is None or figures.last_day is None:
        return "No GPU time yet"
    if figures.first_day == figures.last_day:
        return formats.day(figures.first_day)
    return f"{formats.day(figures.first_day)} to {formats.day(figures.last_day)}"


def headline(part: Part) -> str:
    return spend_and_waste(part.unit, part.whole)


def spend_and_waste(unit: Unit, whole: Split) -> str:
    if not whole.by_category:
        return "No GPU spend was found on this bill"
    total = unit.phrase(whole.total)
    if unit.is_money and whole.total <= 0:
        return f"GPUs cost {total}, net of credits and refunds"
    opening = f"GPUs cost {total}, and" if unit.is_money else f"Of {total} with no price,"
    if whole.waste is None:
        return f"{opening} {'waste is not measured' if unit.is_money else 'none can be judged'} yet"
    bound = "at least " if whole.unobserved > whole.total / 10 else ""
    if not whole.waste:
        return f"{opening} no waste was found{' in what could be observed' if bound else ''}"
    share = formats.percent(whole.waste, whole.total)
    if unit.is_money:
        return f"{opening} {bound}{unit.phrase(whole.waste)} of that ({share}) was waste"
    return f"{opening} {bound}{unit.figure(whole.waste)} ({share}) were waste"


def categories(part: Part) -> str:
    wasted = {
        name: amount for name, amount in part.whole.by_category.items() if CATEGORIES[name].is_waste
    }
    if not any(wasted.values()):
        if part.whole.waste is None:
            return f"There is no evidence yet of how this {part.unit.noun} was used"
        return "No waste was found in what could be observed"
    name = max(wasted, key=lambda name: wasted[name])
    amount = part.unit.phrase(wasted[name])
    return f"The largest kind of waste is {label_of(name).lower()}, at {amount}"


def teams(part: Part) -> str:
    """Which team spent the most and, where enough was found to compare, which wasted the most."""
    unit, first = part.unit, part.teams[0]
    if part.whole.total <= 0:
        return f"There is no net {unit.noun} to share among teams"
    share = formats.percent(first.total, part.whole.total)
    if first.label == UNOWNED:
        return f"{share} of {unit.noun} has no owner"
    opening = f"Team {first.label} accounts for {share} of {unit.noun}"
    worst = max(part.teams, key=lambda split: split.waste or Decimal(0))
    if not worst.waste or worst.waste <= part.whole.total / 100 or len(part.teams) == 1:
        return opening
    wasted = unit.phrase(worst.waste)
    if worst is first:
        return f"{opening}, and the most waste: {wasted}"
    if worst.label == UNOWNED:
        return f"{opening}; {wasted} of waste has no owner"
    return f"{opening}; {worst.label} has the most waste, {wasted}"


def days(part: Part) -> str:
    peak = max(part.days, key=lambda split: split.total)
    when = formats.day(date.fromisoformat(peak.label))
    if len(part.days) == 1:
        return f"All {part.unit.noun} fell on {when}"
    return f"Daily {part.unit.noun} peaked on {when}, at {part.unit.phrase(peak.total)}"


def outcomes(part: Part) -> str:
    stopped = sum(
        (split.total for split in part.outcomes if split.label in ("cancelled", "timeout")),
        Decimal(0),
    )
    if not stopped:
        return "No run was cancelled or timed out"
    share = formats.percent(stopped, part.whole.total)
    return f"Runs that were cancelled or timed out took {share} of {part.unit.noun}"


def coverage(figures: Figures) -> str:
    if not figures.coverage("sampled_gpu_hours"):
        return "No GPU time has usable samples"
    share = formats.percent(figures.coverage("sampled_gpu_hours"), figures.coverage("gpu_hours"))
    return f"GPU samples cover {share} of GPU-hours"


def missing_evidence(figures: Figures) -> list[str]:
    """What `next_steps` would mend, for a reader who does not run the tool."""
    sentences = []
    if not any(part.unit.is_money for part in figures.parts):
        sentences.append("Turning hours into money needs a bill or a rate card.")
    if "GPU samples" not in figures.sources:
        sentences.append("Idle time needs GPU samples, which are readings of how busy each GPU is.")
    if "job records" not in figures.sources:
        sentences.append("Lost work needs job records, which say what ran and how it ended.")
    return sentences


def next_steps(figures: Figures) -> list[str]:
    """What the user could load or set to improve the figures, the most useful first."""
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
        steps.append(
            "Add GPU samples (`gpuledger agent`, DCGM or nvidia-smi logs) to measure idle time "
            "and unused GPUs."
        )
    if "job records" not in figures.sources:
        steps.append(
            "Add job records (Slurm, Kubernetes, a tracker or a runs file) to see each run's "
            "cost and its lost work."
        )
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
