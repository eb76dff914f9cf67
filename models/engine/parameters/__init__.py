"""Puts the settings and the catalogue where the SQL models can read them."""

from gpuledger.models.database import Connection
from gpuledger.models.discovery import declared_in
from gpuledger.models.settings import Settings


def load_parameters(connection: Connection, settings: Settings) -> None:
    for load in declared_in(__name__, "LOADERS"):
        load(connection, settings)
