"""A report's folder. It replaces an earlier report there, and touches nothing else."""

import json
import re
from pathlib import Path

from distjax.config.errors import ConfigError
from distjax.reports.summary import Summary
from distjax.runs.archive import write_json

PAGE = "index.html"
RECORD = "report.json"
_OURS = re.compile(r"index\.html|tables/[\w-]+\.(csv|tex)|figures/[\w-]+\.(pdf|png)")


def write_report(out: Path, files: dict[str, bytes], summary: Summary) -> None:
    """The record lists the files, so that the next report knows which are its to replace."""
    earlier = _earlier_files(out)
    for name in files:
        if name not in earlier and (out / name).exists():
            raise ConfigError(f"{out / name} is not from an earlier report: choose another --out")
    for name in earlier:
        (out / name).unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / RECORD, summary | {"report_files": list(files)})
    for name, content in files.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content)


def _earlier_files(out: Path) -> list[str]:
    if not (out / RECORD).exists():
        return []
    try:
        return list(
            filter(_OURS.fullmatch, json.loads((out / RECORD).read_bytes())["report_files"])
        )
    except (ValueError, KeyError, TypeError):
        raise ConfigError(
            f"{out / RECORD} is not from an earlier report: choose another --out"
        ) from None
