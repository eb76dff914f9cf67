"""Digests of the rules in force, by which a restatement is traced to a change in them."""

import hashlib
from importlib.metadata import version

from gpuledger.models.database import Connection, create_table
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings

# A section that is added later counts as a rule until it is listed here.
_NOT_OTHER_RULES = {
    "teams",
    "finance",
    "sources",
    "report",
    "alerts",
    "quality",
    "schedule",
    "build",
}


def rule_digests(settings: Settings) -> dict[str, str]:
    owners = [
        entry.model_dump(exclude={"per_gpu_hour"}) for entry in settings.rate_card if entry.team
    ]
    rules = {
        "team_rules_digest": (settings.teams.model_dump_json(), owners),
        "other_rules_digest": (
            settings.model_dump_json(exclude=_NOT_OTHER_RULES),
            version("gpuledger"),
        ),
    }
    return {name: hashlib.sha256(repr(each).encode()).hexdigest() for name, each in rules.items()}


def _load_digests(connection: Connection, settings: Settings) -> None:
    digests = rule_digests(settings)
    create_table(connection, "rules_in_force", dict.fromkeys(digests, TEXT), [digests])


LOADERS = (_load_digests,)
