"""Writes the commented settings file."""

from importlib.resources import files

from gpuledger.models.settings.thresholds import Thresholds
from gpuledger.pipelines.storage.home import Home


def settings_template() -> str:
    examples = (files("gpuledger.models.settings") / "template.toml").read_text(encoding="utf-8")
    return f"{examples}\n[thresholds]\n" + "".join(
        f"# {field.description}.\n#{name} = {field.default}\n"
        for name, field in Thresholds.model_fields.items()
    )


def write_settings(home: Home) -> bool:
    """False if there are settings already. They are never overwritten."""
    home.folder.mkdir(parents=True, exist_ok=True)
    try:
        with home.own_settings_file.open("x", encoding="utf-8") as file:
            file.write(settings_template())
    except FileExistsError:
        return False
    return True
