"""Finds the picture files in a folder or glob, within the data roots."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from dpl_core.disk import exists, is_file
from dpl_core.errors import PATH_ERRORS, InputError, is_transient
from dpl_core.limits import MAX_FILES
from dpl_core.spec.buckets import BucketPath, forget_listings

SUPPORTED = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
SUPPORTED |= {".ppm", ".pgm", ".pbm", ".pnm"}
# These are reported as unsupported pictures. Files with any other extension are passed over.
UNSUPPORTED = {".avif", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jp2", ".jxl", ".nef", ".tga"}
PICTURES = SUPPORTED | UNSUPPORTED
VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
ARCHIVES = {".7z", ".gz", ".rar", ".tar", ".tgz", ".zip"}
# Labels, notes and map coordinates often lie beside images, and nobody expects them to be read as images.
COMPANIONS = {"", ".cache", ".csv", ".db", ".ini", ".json", ".md", ".names", ".txt", ".xml", ".xmp", ".yaml"}
COMPANIONS |= {".yml", ".aux", ".bpw", ".gfw", ".jgw", ".jpgw", ".msk", ".ovr", ".pgw", ".pngw", ".prj"}
COMPANIONS |= {".tfw", ".tifw", ".wld"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

Roots = Sequence[Path] | None  # None allows every path.


@dataclass(frozen=True)
class Listing:
    """Files under one folder. Names are strings, since a million `Path` objects take half a gigabyte."""

    folder: Path
    names: list[str]  # Relative to the folder, sorted.
    others: list[str] = field(default_factory=list)  # The files found that are not pictures, likewise.

    def without(self, other: "Listing") -> "Listing":
        """Removes the pictures that another listing has too, even from another folder."""
        ours, theirs = self.folder.resolve(), other.folder.resolve()
        taken = {f"{theirs}/{name}" for name in other.names}
        return Listing(self.folder, [name for name in self.names if f"{ours}/{name}" not in taken])


def require_inside(path: Path, roots: Roots) -> None:
    """Refuses a path that lies outside the data roots once `..` and symbolic links are followed."""
    if roots is None:
        return
    is_remote = isinstance(path, BucketPath)
    real = path.resolve() if is_remote else Path(os.path.realpath(path))
    if not any(real.is_relative_to(root) for root in roots if isinstance(root, BucketPath) == is_remote):
        raise InputError(
            f"{path} is outside the data roots ({', '.join(map(str, roots))}); "
            "send it with --upload, move it there, or start the service with another --data-root"
        )


def split_glob(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Splits a path into its literal part and the glob below it. An existing folder `[2024]` is literal."""
    for position, part in enumerate(path.parts):
        if re.search(r"[*?\[]", part) and not lexists(literal := type(path)(*path.parts[: position + 1])):
            return literal.parent, path.parts[position:]
    return path, ()


def lexists(path: Path) -> bool:
    """Whether the path exists, be it only as a broken link."""
    return exists(path) if isinstance(path, BucketPath) else os.path.lexists(path)


def require_present(path: Path, roots: Roots) -> None:
    if isinstance(path, BucketPath):
        require_inside(path, roots)  # No request may be made about what lies outside.
        forget_listings()
    base, _ = split_glob(path)
    require_inside(base, roots)
    if not is_accessible(base):
        raise InputError(f"{base} does not exist or cannot be read; correct the path")


def is_accessible(path: Path, mode: int = os.R_OK) -> bool:
    if isinstance(path, BucketPath):
        return exists(path)
    try:
        path.stat()  # `access` would not say why it fails.
    except OSError as error:
        if is_transient(error):
            raise
    return os.access(path, mode)


def list_pictures(path: Path, roots: Roots = None) -> Listing:
    """Lists the pictures in a folder or glob, and refuses one that has none."""
    return with_pictures(list_all(path, roots), path)


def list_all(path: Path, roots: Roots) -> Listing:
    """Lists a file, folder or glob. Every folder that matches is searched recursively."""
    require_present(path, roots)
    base, pattern = split_glob(path)
    if is_file(base):
        is_picture = extension(base.name) not in (COMPANIONS | VIDEOS | ARCHIVES) - {""}
        return Listing(base.parent, [base.name] * is_picture, [base.name] * (not is_picture))
    names: list[str] = []
    others: list[str] = []
    for name in _walk(base, "", pattern, roots, frozenset()):
        (names if extension(name) in PICTURES else others).append(name)
        if len(names) > MAX_FILES:
            raise InputError(f"{path} has more than {MAX_FILES:,} pictures; choose some with a glob")
        if len(others) > 4 * MAX_FILES:
            raise InputError(f"{path} has more than {4 * MAX_FILES:,} other files; choose with a glob")
    return Listing(base, sorted(names), sorted(others))


def with_pictures(listing: Listing, path: Path) -> Listing:
    if not listing.names:
        remedy = passed_over(listing) or "correct the path"
        raise InputError(f"{path} has no PNG, JPEG, TIFF, BMP, PPM, GIF or WebP files; {remedy}")
    return listing


def passed_over(listing: Listing) -> str | None:
    """Describes the files that are not read, though they may have been meant as images."""
    if not (names := [name for name in listing.others if extension(name) not in COMPANIONS]):
        return None
    kinds = set(map(extension, names))
    return (
        f"{len(names):,} files that are not pictures are passed over (such as {names[0]})"
        + ". To use a video, save its frames as images" * bool(kinds & VIDEOS)
        + ". To use an archive, unpack it" * bool(kinds & ARCHIVES)
    )


def extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def _walk(
    folder: Path, prefix: str, pattern: tuple[str, ...], roots: Roots, above: frozenset[Path]
) -> Iterator[str]:
    if (real := folder.resolve()) in above:  # A link to a parent folder would loop forever.
        return
    for entry in _entries(folder):
        name = prefix + entry.name
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        is_folder = entry.is_dir()
        if not _matches(name.split("/"), pattern, is_folder):
            continue
        if entry.is_symlink() and (is_folder or extension(name) in PICTURES):
            require_inside(folder / entry.name, roots)
        if is_folder:
            yield from _walk(folder / entry.name, f"{name}/", pattern, roots, above | {real})
        elif entry.is_file() or entry.is_symlink():
            yield name


def _entries(folder: Path) -> Iterator[Path | os.DirEntry[str]]:
    if isinstance(folder, BucketPath):
        yield from folder.iterdir()
        return
    try:
        entries = os.scandir(folder)  # Its entries know their kind, which saves a call for each file.
    except PATH_ERRORS as error:
        raise InputError(f"{folder}: {error.strerror}; make the folder readable") from None
    with entries:
        yield from entries


def _matches(parts: list[str], pattern: tuple[str, ...], is_folder: bool) -> bool:
    """Whether a file matches, or a folder may hold a match. `*.jpg` also finds `A.JPG`."""
    if not pattern:
        return True
    if not parts:
        return is_folder
    if pattern[0] == "**":
        return _matches(parts, pattern[1:], is_folder) or _matches(parts[1:], pattern, is_folder)
    same = fnmatchcase(_lower_extension(parts[0]), _lower_extension(pattern[0]))
    return same and _matches(parts[1:], pattern[1:], is_folder)


def _lower_extension(name: str) -> str:
    return name[: len(name) - len(extension(name))] + extension(name)
