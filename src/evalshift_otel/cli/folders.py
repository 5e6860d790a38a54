"""The folders that a user may mean."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from evalshift_otel.settings import environment

_DEFAULT = ".evalshift"
DirOption = Annotated[
    Path | None, Option("--dir", exists=True, file_okay=False, help="By default EVALSHIFT_DIR or .evalshift.")
]


def base(given: Path | None) -> Path:
    """The folder that holds `captures/`, given it, a folder within, the project around it, or nothing."""
    if given is None:
        return Path(environment.base_folder())
    folder = Path(os.path.abspath(given))
    if suite := suite_folder(folder):
        return suite.parent.parent
    meant = (folder / _DEFAULT, folder, *([folder.parent] if folder.name == "captures" else []))
    return next((place for place in meant if (place / "captures").is_dir()), folder)


def captures_in(folder: Path) -> list[Path]:
    """The files of a suite's or a conversation's folder."""
    return sorted([*folder.glob("cap_*.json"), *folder.glob("conv_*/cap_*.json")])


def suite_folder(given: Path) -> Path | None:
    """The folder in `captures/` that `given` is, or is a conversation of."""
    folder = Path(os.path.abspath(given))
    suite = next((place for place in (folder, folder.parent) if place.parent.name == "captures"), None)
    return suite if suite and captures_in(folder) else None


def config_for(base: Path) -> Path:
    """Sync reads `evalshift.yaml` where it is run: beside the default folder, else presumably here."""
    return (base.parent if base.name == _DEFAULT else Path.cwd()) / "evalshift.yaml"
