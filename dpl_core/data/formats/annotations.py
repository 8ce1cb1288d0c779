"""Reads annotation files, and pairs images with the entries of files that many images share."""

import json
import os
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache

from dpl_core.data.formats.decoding import as_file_errors
from dpl_core.data.formats.listing import PICTURES, Listing, extension
from dpl_core.data.formats.pairing import Matches, Origin
from dpl_core.data.formats.problems import Fault, Faults, FileError
from dpl_core.errors import InputError
from dpl_core.limits import MAX_ANNOTATION_BYTES
from dpl_core.store.downloads import on_disk

MOST_RIVALS = 4  # Of the entries whose names end alike, this many are enough to show that they do.


class Entry(NamedTuple):
    """What a shared file says about one image."""

    width: Any
    height: Any
    shapes: list[Any]  # In the format's own terms.


class Shared(NamedTuple):
    """The content of a file that annotates many images."""

    entries: dict[str, list[Entry]]  # The key is the image's name. Only a faulty file has it twice.
    names: dict[str, str]  # The label that each id stands for, if the format has ids.
    orphans: int = 0  # The number of shapes that belong to no image of the file.


Parser = Callable[[bytes], Shared]

# Each value is a file's size, and its content or why it has none.
_parsed: LRUCache[Any, tuple[int, Shared | FileError]] = LRUCache(
    4 * MAX_ANNOTATION_BYTES, lambda each: each[0]
)
_locks: dict[int, threading.Lock] = {}  # The key is a process id: a fork may copy a lock while it is held.


def content_of(path: Path) -> bytes:
    with as_file_errors(path):
        if path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{path} is larger than {MAX_ANNOTATION_BYTES:,} bytes; export it in parts")
        return on_disk(path).read_bytes()


def parse_json(content: bytes, **options: Any) -> Any:
    try:
        return json.loads(content, **options)
    except UnicodeError:
        raise FileError(Fault.UNREADABLE, "it is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise FileError(Fault.UNREADABLE, f"it is not valid JSON: {error}") from None


def shared(path: Path, parse: Parser) -> Shared:
    """Parses a file once for each process, unless it changes."""
    with as_file_errors(path), _locks.setdefault(os.getpid(), threading.Lock()):
        status = path.stat()
        key = (path, parse, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if key not in _parsed:
            try:
                _parsed[key] = (status.st_size, parse(content_of(path)))
            except FileError as error:
                _parsed[key] = (status.st_size, FileError(error.fault, error.detail))
        _, found = _parsed[key]
    if isinstance(found, FileError):
        raise FileError(found.fault, found.detail)
    return found


def entry_of(folder: Path, origin: Origin, parse: Parser) -> Entry:
    found = shared(folder / origin.files[0], parse).entries.get(origin.entry, [])
    if len(found) != 1:
        raise FileError(Fault.SEVERAL_ENTRIES if found else Fault.NO_MASK, origin.entry)
    return found[0]


def label_names(files: Listing, parse: Parser) -> dict[str, str]:
    """Returns the label of each id, unless the files disagree about it."""
    named = {pair for content in _contents(files, parse).values() for pair in content.names.items()}
    names = dict(named)
    disputed = {number for number, name in named if names[number] != name}
    return {number: name for number, name in names.items() if number not in disputed}


def pair_entries(images: Listing, files: Listing, faults: Faults, parse: Parser) -> Matches:
    """Gives each image the entry whose name shares the longest ending with the image's path."""
    contents = _contents(files, parse)
    origins = [Origin((file,), name) for file, content in contents.items() for name in content.entries]
    claims = _claims(images, origins)
    rivals: dict[Origin, list[_Claim]] = defaultdict(list)
    for claim in claims:
        rivals[claim.origin].append(claim)

    matched = dict.fromkeys(images.names, Origin())
    for origin, claimants in rivals.items():
        best = max(claim.fit for claim in claimants)
        winners = [claim for claim in claimants if claim.fit == best]
        for claim in winners:
            if len(winners) == 1 and not claim.is_ambiguous:
                matched[claim.image] = origin
            else:
                del matched[claim.image]
                faults.add(images.folder / claim.image, FileError(Fault.SEVERAL_ENTRIES, origin.entry))

    if not claims:
        listed = f"images such as '{origins[0].entry}'" if origins else "no images"
        raise InputError(
            f"{files.folder / files.names[0]} annotates {listed}, but {images.folder} holds others, "
            f"such as '{images.names[0]}'; name the images that were annotated"
        )
    notes = []
    if unused := [origin.entry for origin in origins if origin not in rivals]:
        notes.append(f"{len(unused):,} annotated images (such as {unused[0]}) are not among 'images'")
    if orphans := sum(content.orphans for content in contents.values()):
        notes.append(f"{orphans:,} annotations belong to no image that their file lists, and are left out")
    return Matches(matched, notes)


def _contents(files: Listing, parse: Parser) -> dict[str, Shared]:
    contents = {}
    for name in files.names:
        try:
            contents[name] = shared(files.folder / name, parse)
        except FileError as error:
            remedy = "export it again" + ", or name only the file to read" * (len(files.names) > 1)
            raise InputError(f"{files.folder / name}: {error.detail}; {remedy}") from None
    return contents


class _Claim(NamedTuple):
    image: str
    origin: Origin
    fit: tuple[int, bool]  # The number of parts that the names share, and whether the last is spelt alike.
    is_ambiguous: bool  # Whether another entry fits the image as well.


def _claims(images: Listing, origins: Iterable[Origin]) -> list[_Claim]:
    whole: dict[tuple[str, ...], list[Origin]] = defaultdict(list)
    endings: dict[tuple[str, ...], list[Origin]] = defaultdict(list)
    for origin in origins:
        parts = _parts(origin.entry)
        for start in range(len(parts)):
            if len(found := (endings if start else whole)[parts[start:]]) < MOST_RIVALS:
                found.append(origin)

    claims: list[_Claim] = []
    doubtful: list[_Claim] = []
    folders_agree = False
    for name in images.names:
        parts, own = _parts(f"{images.folder}/{name}"), name.count("/") + 1
        for depth in range(len(parts), 0, -1):
            # An entry may leave out the image's folders, but may not name others in their place.
            complete = whole.get(parts[-depth:])
            if not (found := complete or (endings.get(parts[-depth:], []) if depth >= own else [])):
                continue
            alike = [each for each in found if f"/{each.entry}".replace("\\", "/").endswith(_last(name))]
            claim = _Claim(name, (alike or found)[0], (depth, bool(alike)), len(alike or found) > 1)
            (claims if complete or depth > own else doubtful).append(claim)
            folders_agree |= depth > own
            break
    # Where `train/a.jpg` is found in the folder `train`, `val/b.jpg` is not that folder's `b.jpg`.
    return claims if folders_agree else claims + doubtful


def _last(name: str) -> str:
    return f"/{name.rpartition('/')[2]}"


def _parts(name: str) -> tuple[str, ...]:
    """Splits a path from any system, without its letter case and its picture's extension."""
    name = name.removesuffix(name[-len(kind) :]) if (kind := extension(name)) in PICTURES else name
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))
