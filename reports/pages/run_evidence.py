"""What a team's page knows of each of its runs, in `explain`'s words, as data for its script."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC
from decimal import Decimal

from gpuledger.models.categories import CATEGORIES, REASONS
from gpuledger.models.database import Connection, Row
from gpuledger.models.settings.disputes import MOST_CHARACTERS, PLACEHOLDER, Dispute
from gpuledger.reports.categories import outcome_label, reason_label
from gpuledger.reports.explanation import charges, runs
from gpuledger.reports.explanation.layout import money
from gpuledger.reports.explanation.rules import Rules
from gpuledger.reports.formats import Unit, counted, hours
from gpuledger.reports.pages.team_files import team_file_stem
from gpuledger.reports.queries.evidence import read_evidence


class RunEvidence:
    """Reads everything at once. `of_page` needs no warehouse, and words one team at a time."""

    def __init__(
        self, warehouse: Connection, month: str | None, pending: Mapping[str, Dispute]
    ) -> None:
        self._found = read_evidence(warehouse, month)
        self._rules = Rules(warehouse)
        self._teams = {team_file_stem(team): team for team in self._found.runs}
        self._disputes = defaultdict(list)
        for name, each in pending.items():
            self._disputes[each.run].append(f"{each.reason} ({each.author}, dispute {name})")

    def of_page(self, stem: str) -> Row | None:
        """None for the finance copy, and for a team with no runs."""
        if stem not in self._teams:
            return None
        listed = self._found.runs[self._teams[stem]]
        rules: dict[tuple[str, str], int] = {}
        return {
            "runs": [self._run(run, rules) for run in listed],
            "allRuns": listed[0]["all_runs"],
            "rules": [self._rule(*key) for key in rules],
            "categories": [
                {"label": each.label, "colour": each.colour, "hatch": each.hatch}
                for each in CATEGORIES.values()
            ],
            "placeholder": PLACEHOLDER,
            "mostCharacters": MOST_CHARACTERS,
        }

    def _rule(self, category: str, reason: str) -> Row:
        # A month that another release closed may hold a reason that is not listed.
        return {
            "label": reason_label(reason),
            "category": list(CATEGORIES).index(category),
            "isWaste": CATEGORIES[category].is_waste,
            "text": self._rules.describe(category, reason) if reason in REASONS else None,
            "fix": CATEGORIES[category].alert_step,
        }

    def _run(self, run: Row, rules: dict[tuple[str, str], int]) -> Row:
        key, found = run["attempt_key"], self._found
        verdicts = found.verdicts[run["team"], key]
        wasted = [row for row in verdicts if row["is_waste"]]
        is_judged = any(row["category"] != "unobserved" for row in verdicts)
        actions = found.actions.get((run["team"], run["run_id"]), [])
        inner = run["inner_runs"] or []
        facts = {
            "key": key,
            "id": run["run_id"],
            "name": run["name"],
            "user": run["user"],
            "experiment": run["experiment"],
            "dimensions": {each["key"]: each["value"] for each in run["dimensions"] or []},
            "start": round(run["started_at"].replace(tzinfo=UTC).timestamp()),
            "outcome": outcome_label(run["outcome"]),
            "about": runs.attempt_summary(run | {"outcome": outcome_label(run["outcome"])}),
            "cost": _amount(verdicts),
            "size": round(sum(row["cost"] or 0 for row in verdicts)),
            "waste": _amount(wasted) or ("none found" if is_judged else "not measured"),
            "verdicts": [
                [
                    rules.setdefault((row["category"], row["reason"]), len(rules)),
                    hours(row["gpu_hours"] or 0),
                    money(row["cost"], row["currency"]),
                    row["confidence"],
                    *self._grounds(row),
                ]
                for row in verdicts
            ],
            "progress": runs.progress_summary(run),
            "lostWork": runs.lost_work_summary(run),
            "fixes": [f"{row['title']}. {row['fix'] or ''}" for row in actions if wasted]
            + [run["sizing"]] * bool(run["sizing"]),
            "inner": [name for name, _ in inner],
            "trackers": [pair for pair in [[run["run_id"], run["tracker_url"]], *inner] if pair[1]],
            "disputes": self._disputes.get(key),
            "points": found.timelines.get(key),
            "events": found.events.get(key),
        }
        return {name: fact for name, fact in facts.items() if fact or fact == 0}

    def _grounds(self, verdict: Row) -> Iterator[str]:
        if entry := self._found.overrides.get(verdict["override_number"]):
            yield charges.override_summary(entry, verdict["found_categories"])
        spans = self._found.longest_spans.get((verdict["attempt_key"], verdict["reason"]), [])
        for row in spans:
            yield charges.span_summary(row, row["gpus"], row["mean_util_pct"])
        if spans and (rest := spans[0]["all_spans"] - len(spans)):
            yield f"and {counted(rest, 'shorter span')}"


def _amount(verdicts: Iterable[Row]) -> str:
    """Currencies are never added, nor hours with no price to money."""
    sums: defaultdict[Unit, Decimal] = defaultdict(Decimal)
    for row in verdicts:
        unit = Unit(row["cost"] is not None, row["currency"])
        sums[unit] += row["cost"] if unit.is_money else Decimal(row["gpu_hours"] or 0)
    return " and ".join(
        unit.cell(amount) + " GPU-hours" * (not unit.is_money) for unit, amount in sums.items()
    )
