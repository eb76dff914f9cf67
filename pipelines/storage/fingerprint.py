"""Tells whether the published warehouse still matches what it was built from."""

import hashlib
from functools import cache
from pathlib import Path

from gpuledger import models
from gpuledger.models.settings import Settings, load_settings
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import published_fingerprint


def is_up_to_date(home: Home) -> bool:
    settings = load_settings(home.settings_file)
    return fingerprint_of(home, Store(home), settings) == published_fingerprint(home)


def fingerprint_of(home: Home, store: Store, settings: Settings) -> str:
    """Changes whenever the warehouse would: with the data, settings, rules or the home's place."""
    rules = settings.model_dump_json(
        exclude={"sources", "alerts", "schedule", "report", "build", "export"}
    )
    inputs = str(home.folder), sorted(file.name for file in store.live), rules
    return hashlib.sha256(repr((inputs, code_digest())).encode()).hexdigest()


@cache
def code_digest() -> str:
    """Of all the code that a build runs."""
    digest = hashlib.sha256()
    folders = Path(models.__file__).parent, Path(__file__).parents[1] / "transform"
    for path in sorted(path for folder in folders for path in folder.rglob("*")):
        if path.suffix in (".py", ".sql", ".csv"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
