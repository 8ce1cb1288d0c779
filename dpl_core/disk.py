"""Asks what is on a disk, and raises an error if the disk cannot say.

The methods of `Path` for this take every error for "not there". During a file server's outage, a
training would then start again from step 0, and `dpl gc` would delete a live job's stages.
"""

import errno
import stat
from fnmatch import fnmatchcase
from pathlib import Path

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def exists(path: Path) -> bool:
    return bool(_mode(path))


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def matching(folder: Path, pattern: str) -> list[Path]:
    """Lists the paths under a folder that match a glob without `**`. A missing folder has none."""
    first, _, rest = pattern.partition("/")
    try:
        found = [child for child in folder.iterdir() if fnmatchcase(child.name, first)]
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        return []
    return [path for child in found for path in matching(child, rest)] if rest else found


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
    except ValueError:  # The path has a null character.
        pass
    return 0
