"""Folders that are written atomically, with checksums that reveal later damage."""

import contextlib
import json
import os
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MANIFEST = "manifest.json"
UNFINISHED = ".unfinished"


def write_json(path: Path, content: Any) -> None:
    """Replaces a file atomically."""
    draft = draft_of(path)
    draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    sync(draft)
    draft.replace(path)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Archive:
    """A folder whose manifest holds metadata (under the key "facts") and each file's checksum."""

    path: Path
    metadata: dict[str, Any]
    checksums: dict[str, int]

    def is_intact(self, part: str = "") -> bool:
        """Whether the files under `part`, by default all of them, match their checksums."""
        files = {name: crc for name, crc in self.checksums.items() if name.startswith(part)}
        try:
            return bool(files) and all(_checksum(self.path / n) == c for n, c in files.items())
        except FileNotFoundError:
            return False

    def has(self, part: str) -> bool:
        """Whether the manifest lists this part."""
        return any(name.startswith(part) for name in self.checksums)

    def without(self, part: str) -> "Archive":
        """A view that leaves this part out. Nothing is deleted."""
        kept = {name: crc for name, crc in self.checksums.items() if not name.startswith(part)}
        return Archive(self.path, self.metadata, kept)

    def write_metadata(self, metadata: dict[str, Any]) -> None:
        """Replaces the metadata atomically."""
        _write_manifest(self.path, metadata, self.checksums)

    def drop(self, part: str) -> None:
        """Deletes a part, after taking it out of the manifest."""
        self.without(part).write_metadata(self.metadata)
        shutil.rmtree(self.path / part, ignore_errors=True)


def numbered(parent: Path) -> list[Path]:
    """The numbered folders in `parent`, damaged or not, oldest first."""
    folders = [path for path in parent.glob("*") if path.name.isdecimal()]
    return sorted(folders, key=lambda path: int(path.name))


def archives(parent: Path) -> list[Archive]:
    """The archives in `parent` whose manifest is undamaged, oldest first."""
    found = []
    for path in numbered(parent):
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = json.loads((path / MANIFEST).read_bytes())
            content = manifest["facts"], manifest["checksums"]
            if manifest["checksum"] == _content_checksum(*content):
                found.append(Archive(path, *content))
    return found


def draft_of(path: Path) -> Path:
    """The temporary name under which a file or an archive is written."""
    return path.with_name(path.name + UNFINISHED)


def commit(path: Path, metadata: dict[str, Any]) -> Archive:
    """Writes the draft's manifest, waits for the disk, and renames the draft to `path`."""
    draft = draft_of(path)
    entries = sorted(draft.rglob("*"))
    checksums = {p.relative_to(draft).as_posix(): _checksum(p) for p in entries if p.is_file()}
    _write_manifest(draft, metadata, checksums)
    for entry in (*entries, draft):
        sync(entry)
    draft.rename(path)
    sync(path.parent)
    return Archive(path, metadata, checksums)


def remove(path: Path) -> None:
    """Deletes an archive. It is renamed first, so an interruption leaves only a draft."""
    shutil.rmtree(path.rename(draft_of(path)))


def remove_drafts(parent: Path) -> None:
    """Deletes what an interrupted save left."""
    for draft in parent.glob("*" + UNFINISHED):
        shutil.rmtree(draft, ignore_errors=True)


def _write_manifest(folder: Path, metadata: dict[str, Any], checksums: dict[str, int]) -> None:
    checksum = _content_checksum(metadata, checksums)
    write_json(folder / MANIFEST, {"facts": metadata, "checksums": checksums, "checksum": checksum})


def _content_checksum(*content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc
