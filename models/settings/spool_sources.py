"""The spools of `gpuledger agent` and `gpuledger run` as a source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from gpuledger.models.settings.aws_access import AwsAccess
from gpuledger.models.settings.base import Name, Source

_HOME_SPOOL = "spool"


class SpoolSource(AwsAccess):
    type: Literal["spool"]
    path: Name = _HOME_SPOOL


def with_home_spool(sources: Mapping[str, Source], home_folder: Path) -> dict[str, Source]:
    """What `agent` and `run` write by default is collected with no setting."""
    spool = home_folder / _HOME_SPOOL
    is_named = any(
        isinstance(source, SpoolSource) and home_folder / source.path == spool
        for source in sources.values()
    )
    if is_named or not spool.is_dir():
        return dict(sources)
    return {_HOME_SPOOL: SpoolSource(type="spool"), **sources}


SOURCES = (SpoolSource,)
