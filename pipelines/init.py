"""Writes the commented settings file."""

from importlib.resources import files

from gpuledger.models.settings.thresholds import Thresholds
from gpuledger.pipelines.home import Home


def settings_template() -> str:
    parts = sorted((files("gpuledger.pipelines") / "settings_template").iterdir(), key=str)
    text = "\n".join([*(part.read_text(encoding="utf-8") for part in parts), "[thresholds]\n"])
    return text + "".join(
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
