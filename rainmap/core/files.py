"""Outputs that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rainmap.core.errors import RainmapError, UsageError

PathLike = str | os.PathLike[str]


@contextmanager
def written_whole(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and rename it to `path` once the block succeeds.

    The block may make a file or a folder there. A folder replaces only an empty folder.
    """
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}.part{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rmdir()
        draft.replace(target)
    except OSError as error:
        raise RainmapError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the free space and permissions there, close any program that holds it, or write elsewhere."
        ) from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        elif draft.exists():
            draft.unlink()


def refuse_overwriting(out: PathLike, inputs: Iterable[object]) -> None:
    """Stop before any work if `out` is one of the input files. Inputs that are not paths are passed over."""
    if not Path(out).exists():
        return
    for source in inputs:
        if isinstance(source, str | os.PathLike) and Path(source).exists() and Path(out).samefile(source):
            raise UsageError(
                f"--out {out} is also an input, and inputs are never changed. Choose another name."
            )
