"""Packs this package as one file that Python can run."""

from __future__ import annotations

import zipfile
from importlib.resources import files
from pathlib import Path

_PACKAGE = "gpuledger.collectors.node"


def write_zipapp(destination: Path) -> None:
    folder = _PACKAGE.replace(".", "/")
    members = {
        f"{folder}/{source.name}": source.read_bytes()
        for source in files(_PACKAGE).iterdir()
        if source.name.endswith(".py")
    }
    members["__main__.py"] = members[f"{folder}/__main__.py"]
    members["gpuledger/__init__.py"] = members["gpuledger/collectors/__init__.py"] = b""
    with destination.open("wb") as stream:
        stream.write(b"#!/usr/bin/env python3\n")
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in sorted(members.items()):
                # A ZipInfo has a fixed date, so that one version always gives the same bytes.
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    destination.chmod(0o755)
