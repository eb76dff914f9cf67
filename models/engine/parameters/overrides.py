"""The overrides and exemptions."""

from gpuledger.models.database import Connection, create_table
from gpuledger.models.engine.parameters.rows import PATTERNS, numbered
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.settings.attribution import CONDITIONS


def _load_overrides(connection: Connection, settings: Settings) -> None:
    types = {
        "position": "INTEGER",
        **dict.fromkeys(["valid_from", "expires"], "DATE"),
        **dict.fromkeys(["category", "reason", "author"], TEXT),
        **dict.fromkeys([*CONDITIONS, "only_categories"], PATTERNS),
    }
    create_table(connection, "override_rules", types, numbered(settings.overrides))


LOADERS = (_load_overrides,)
