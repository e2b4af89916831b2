"""Notices when the user's own code has changed under a sweep."""

import hashlib
import importlib.machinery
import sys
from collections.abc import Iterable
from pathlib import Path

from distjax.config.parts import BUILT_IN, is_own
from distjax.config.settings import Config
from distjax.config.values import get


def fingerprints(configs: Iterable[Config]) -> dict[str, str]:
    """A hash of the source of each top-level module or package that these settings name."""
    parts = {get(config, path) for config in configs for path in ("env", *BUILT_IN)}
    modules = {part.partition(":")[0].partition(".")[0] for part in parts if is_own(part)}
    return {module: _fingerprint(module) for module in sorted(modules)}


def _fingerprint(module: str) -> str:
    # Found, not imported: importing it might open a device.
    spec = importlib.machinery.PathFinder.find_spec(module, [*sys.path, str(Path.cwd())])
    files = [Path(spec.origin)] if spec and spec.origin else []
    for folder in (spec and spec.submodule_search_locations) or ():
        files += sorted(Path(folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
