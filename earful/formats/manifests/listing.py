"""The files in a folder, or those that a pattern matches."""

import glob
import os
import re
from collections.abc import Iterator

from fsspec.utils import glob_translate

from earful.audio.decode import EXTENSIONS
from earful.errors import SetupError
from earful.stores import Stores, is_uri

_WILDCARD = re.compile(r"[*?\[{]")
_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")


def is_audio(location: str) -> bool:
    name = location.rpartition("/")[2]
    return not name.startswith(".") and name[name.rfind(".") :].lower() in EXTENSIONS


def is_pattern(location: str) -> bool:
    return bool(_WILDCARD.search(location))


def files_in(folder: str, stores: Stores) -> list[str]:
    """In order, with those of its subfolders. Hidden ones are left out, and links are followed once."""
    if is_uri(folder):
        return sorted(file for file in stores.listing(folder, recursive=True) if "/." not in file[len(folder) :])

    def refuse(error: OSError) -> None:
        raise SetupError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [os.path.join(parent, name) for name in sorted(names) if not name.startswith(".")]
    return files


def files_matching(pattern: str, stores: Stores) -> tuple[str, list[str]]:
    """The folder above the first wildcard, and the files. `**` crosses folders, and {000..099} counts."""
    folder = _WILDCARD.split(pattern, 1)[0].rpartition("/")[0] or "/"
    patterns, files = list(_counted(pattern)), set[str]()
    stored = files_in(folder, stores) if is_uri(folder) and any(map(is_pattern, patterns)) else []
    for each in patterns:
        if not is_pattern(each):  # A shard that is missing from a range is an error, found when it is read.
            files.add(each)
        elif is_uri(folder):
            files.update(filter(re.compile(glob_translate(each)).match, stored))
        else:
            for found in glob.iglob(each, recursive=True):
                files.update([found] if not os.path.isdir(found) else [] if "**" in each else files_in(found, stores))
    return folder, sorted(files)


def _counted(pattern: str) -> Iterator[str]:
    if len(ranges := list(_RANGE.finditer(pattern))) > 1:
        raise SetupError(f"{pattern} has more than one range in braces. Use * for the others.")
    if not ranges:
        yield pattern
        return
    first, last = ranges[0].groups()
    for number in range(int(first), int(last) + 1):
        yield _RANGE.sub(str(number).zfill(len(first)), pattern)
