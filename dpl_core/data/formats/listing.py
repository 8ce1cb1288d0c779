"""Finds the picture files in a folder or glob, within the data roots."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from dpl_core.errors import PATH_ERRORS, InputError, is_transient
from dpl_core.limits import MAX_FILES

SUPPORTED = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
SUPPORTED |= {".ppm", ".pgm", ".pbm", ".pnm"}
# These are reported as unsupported pictures. Files with any other extension are passed over.
UNSUPPORTED = {".avif", ".cr2", ".dcm", ".dng", ".exr", ".heic", ".heif", ".jp2", ".jxl", ".nef", ".tga"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

Roots = Sequence[Path] | None  # None allows every path.


@dataclass(frozen=True)
class Listing:
    """Files under one folder. Names are strings, since a million `Path` objects take half a gigabyte."""

    folder: Path
    names: list[str]  # Relative to the folder, sorted.


def require_inside(path: Path, roots: Roots) -> None:
    """Refuses a path that lies outside the data roots once `..` and symbolic links are followed."""
    if roots is not None and not any(Path(os.path.realpath(path)).is_relative_to(root) for root in roots):
        raise InputError(
            f"{path} is outside the data roots ({', '.join(map(str, roots))}); "
            "move the data, or start the service with another --data-root"
        )


def split_glob(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Splits a path into its literal part and the glob below it. An existing folder `[2024]` is literal."""
    for position, part in enumerate(path.parts):
        if re.search(r"[*?\[]", part) and not os.path.lexists(Path(*path.parts[: position + 1])):
            return Path(*path.parts[:position]), path.parts[position:]
    return path, ()


def require_present(path: Path, roots: Roots) -> None:
    base, _ = split_glob(path)
    require_inside(base, roots)
    if not is_accessible(base):
        raise InputError(f"{base} does not exist or cannot be read; correct the path")


def is_accessible(path: Path, mode: int = os.R_OK) -> bool:
    try:
        path.stat()  # `access` would not say why it fails.
    except OSError as error:
        if is_transient(error):
            raise
    return os.access(path, mode)


def list_pictures(path: Path, roots: Roots = None) -> Listing:
    """Lists the pictures in a folder or glob. Every folder that matches is searched recursively."""
    require_present(path, roots)
    base, pattern = split_glob(path)
    if base.is_file():
        return Listing(base.parent, [base.name])
    names = []
    for name in _walk(base, "", pattern, roots, frozenset()):
        names.append(name)
        if len(names) > MAX_FILES:
            raise InputError(f"{path} has more than {MAX_FILES:,} pictures; choose some with a glob")
    if not names:
        raise InputError(f"{path} has no PNG, JPEG, TIFF, BMP, PPM, GIF or WebP files; correct the path")
    return Listing(base, sorted(names))


def extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def _walk(
    folder: Path, prefix: str, pattern: tuple[str, ...], roots: Roots, above: frozenset[Path]
) -> Iterator[str]:
    if (real := folder.resolve()) in above:  # A link to a parent folder would loop forever.
        return
    try:
        entries = os.scandir(folder)
    except PATH_ERRORS as error:
        raise InputError(f"{folder}: {error.strerror}; make the folder readable") from None
    with entries:
        for entry in entries:
            name = prefix + entry.name
            is_folder = entry.is_dir()
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if not (is_folder or extension(name) in SUPPORTED | UNSUPPORTED):
                continue
            if not _matches(name.split("/"), pattern, is_folder):
                continue
            if entry.is_symlink():
                require_inside(Path(entry.path), roots)
            if is_folder:
                yield from _walk(Path(entry.path), f"{name}/", pattern, roots, above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield name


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
