"""A model's entry in the cache, which has a copy of its source and is named by its contents.

The name is the size and the digest of the model's file, and then the digest of what it reads from its data files.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from opdock._cache.entries import RECORD, Entry, entry, entry_names
from opdock._load.external import ExternalData
from opdock._load.files import OpenFile, Origin, digest_of, open_file
from opdock._load.source import Source

_SOURCE, _SPANS = f"source{RECORD}", f"spans{RECORD}"


def find_source(model: Origin, folders: Sequence[Path]) -> tuple[Source, Entry] | None:
    """The saved copy of the model and its data as they are now. It raises if the entry cannot be read."""
    if not (names := entry_names(f"{model.size}-")):
        return None  # so a new model is seldom hashed before it runs
    start = _start_of_name(model.size, model.digest([(0, model.size)]))
    if not (names := [name for name in names if name.startswith(start)]):
        return None
    external, digests, files = ExternalData(folders), [], [model] if isinstance(model, OpenFile) else []
    for location, spans in entry(names[0]).read(_SPANS):
        with open_file(external.locate(location, ""), "A data file") as file:
            digests.append(file.digest(spans))
        files.append(file)
    for file in files:
        file.check_path()
    if (name := start + _end_of_name(digests)) not in names:
        return None
    found = entry(name)
    return Source.restored(found.read(_SOURCE), folders), found


def save_source(source: Source, path: Path | None) -> Entry:
    """The digests are those of the session's own bytes, whatever has happened to the files since."""
    record = source.record()
    files = [(location, list(parts)) for location, parts in groupby(record["taken"], lambda part: part[0].location)]
    start = _start_of_name(record["size"], digest_of(data for _, data in record["parts"]))
    saved = entry(start + _end_of_name(digest_of(data for _, data in parts) for _, parts in files))
    saved.write(_SPANS, [(location, [place[1:] for place, _ in parts]) for location, parts in files])
    if path:
        saved.note_origin(path)
    saved.write(_SOURCE, record)
    return saved


def _start_of_name(size: int, digest: str) -> str:
    return f"{size}-{digest[:40]}-"


def _end_of_name(digests: Iterable[str]) -> str:
    return digest_of(digest.encode() for digest in digests)[:40]
