"""What right-sizing and the advice need: their settings, and which GPU can stand in for which."""

from functools import lru_cache
from typing import Any

from gpuledger.models.database import Connection, create_table_of_columns
from gpuledger.models.schema import TEXT
from gpuledger.models.settings import Settings
from gpuledger.models.settings.prices import Catalogue
from gpuledger.models.sizing.machines import MIB_PER_GIB, known_gpus
from gpuledger.models.views.advice import TELLING_DAYS

_SWAP_TYPES = {
    **dict.fromkeys(["gpu_model", "new_gpu_model"], TEXT),
    **dict.fromkeys(["usable_mib", "new_usable_mib", "kernel_slowdown"], "DOUBLE"),
    **dict.fromkeys(["is_smaller", "loses_bf16"], "BOOLEAN"),
}


def _load_variables(connection: Connection, settings: Settings) -> None:
    connection.execute("set variable telling_days = ?", [TELLING_DAYS])
    for name, value in settings.advice:
        connection.execute(f"set variable {name} = ?::double", [value])


def _load_gpu_swaps(connection: Connection, settings: Settings) -> None:
    create_table_of_columns(connection, "gpu_swaps", _SWAP_TYPES, _swaps(settings.catalogue))


@lru_cache(maxsize=1)
def _swaps(catalogue: Catalogue) -> dict[str, tuple[Any, ...]]:
    first_of_each_name = {gpu.name: gpu for gpu in reversed(known_gpus(catalogue))}
    sized = [(gpu, gpu.usable_gib) for gpu in first_of_each_name.values() if gpu.usable_gib]
    rows = [
        {
            "gpu_model": old.name,
            "new_gpu_model": new.name,
            "usable_mib": old_gib * MIB_PER_GIB,
            "new_usable_mib": new_gib * MIB_PER_GIB,
            # A faster card is not counted on: the job may not be able to feed it.
            "kernel_slowdown": max(1, slowdown),
            "is_smaller": (new.memory_gib or 0) < (old.memory_gib or 0),
            "loses_bf16": old.has_bf16 and not new.has_bf16,
        }
        for old, old_gib in sized
        for new, new_gib in sized
        if (slowdown := 1 if new is old else new.slowdown_from(old))
    ]
    return {column: tuple(row[column] for row in rows) for column in _SWAP_TYPES}


LOADERS = (_load_variables, _load_gpu_swaps)
