"""The factor that turns energy into CO2."""

from gpuledger.models.database import Connection
from gpuledger.models.settings import Settings


def _load_factor(connection: Connection, settings: Settings) -> None:
    connection.execute("set variable co2_kg_per_kwh = ?::double", [settings.energy.co2_kg_per_kwh])


LOADERS = (_load_factor,)
