"""The files that a folder, a glob or a file name stands for."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from rainmap.core.files import PathLike

_SYSTEM_FOLDERS = {"$recycle.bin", "system volume information", "__macosx", "@eadir", "lost+found"}


def matches(path: PathLike) -> Iterator[Path]:
    """The path itself if it exists, else what it matches as a glob.

    Only the part that does not exist is a pattern, so a folder may have brackets in its name.
    """
    path = Path(path)
    try:
        if path.exists():
            yield path
        elif root := next((parent for parent in path.parents if parent.is_dir()), None):
            pattern = path.relative_to(root).as_posix()
            if set(pattern) & set("*?["):
                # Cards hold .WAV where people type *.wav.
                suffix = path.suffix if path.suffix[1:].isalnum() else ""
                any_case = "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in suffix)
                found = root.glob(pattern.removesuffix(suffix) + any_case)
                yield from (p for p in found if not any(map(_is_hidden, p.relative_to(root).parts)))
    except (OSError, ValueError):  # Not a name that this system allows, or not a pattern.
        return


def list_files(path: PathLike, suffixes: Collection[str]) -> list[Path]:
    """Sorted files with one of `suffixes`, through all subfolders. A file named outright may have any.

    A folder that cannot be listed is returned as if it were a file, so that its reader reports it.
    """
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        return [Path(path)]
    files: set[str] = set()
    seen: set[str] = set()
    for match in matches(path):
        if not match.is_dir():
            files.update([str(match)] if ending(match.name) in suffixes else [])
            continue
        for folder, subfolders, names in os.walk(
            match, onerror=lambda e: files.add(e.filename), followlinks=True
        ):
            real = os.path.realpath(folder)
            subfolders[:] = [] if real in seen else sorted(n for n in subfolders if not _is_hidden(n))
            if real not in seen:
                wanted = (n for n in names if ending(n) in suffixes and not _is_hidden(n))
                files.update(folder + os.sep + name for name in wanted)
            seen.add(real)
    return [Path(file) for file in sorted(files)]


def ending(name: str) -> str:
    """A file's last suffix in lower case, or its whole name if it has none."""
    return name[max(name.rfind("."), 0) :].lower()


def _is_hidden(name: str) -> bool:
    return (name.startswith((".", "~$")) and name != "..") or name.lower() in _SYSTEM_FOLDERS
