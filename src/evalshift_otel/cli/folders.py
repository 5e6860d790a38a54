"""The folders that a user may mean."""

from __future__ import annotations

import os
from pathlib import Path

from evalshift_otel import environment

_DEFAULT = ".evalshift"


def base(given: Path | None) -> Path:
    """The folder that holds `captures/`, given it, its `captures/`, the project around it, or nothing."""
    if given is None:
        return Path(environment.base_folder())
    folder = Path(os.path.abspath(given))
    meant = (folder / _DEFAULT, folder, *([folder.parent] if folder.name == "captures" else []))
    return next((place for place in meant if (place / "captures").is_dir()), folder)


def config_for(base: Path) -> Path:
    """Sync reads `evalshift.yaml` where it is run: beside the default folder, else presumably here."""
    return (base.parent if base.name == _DEFAULT else Path.cwd()) / "evalshift.yaml"
