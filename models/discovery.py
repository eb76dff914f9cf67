"""Gathers what the modules of a package declare, so that a new one needs no list edited."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any


def modules_of(package: str) -> Iterator[ModuleType]:
    for module in pkgutil.iter_modules(import_module(package).__path__):
        yield import_module(f"{package}.{module.name}")


def declared_in(package: str, name: str) -> tuple[Any, ...]:
    """The items of each module's tuple of this name, in the order of the modules' names."""
    return tuple(item for module in modules_of(package) for item in getattr(module, name, ()))
