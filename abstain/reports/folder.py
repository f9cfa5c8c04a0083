"""Writing a report's folder. It can be regenerated without touching the user's own files there."""

from collections.abc import Mapping
from pathlib import Path

from abstain.reports.figures.layout import RenderedFigure
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.runtime.locks import Lock

_MANIFEST = ".made"  # lists the files that the last report wrote
_LOCK = ".lock"

Files = dict[str, bytes | str]


def figure_files(figures: Mapping[str, RenderedFigure]) -> Files:
    return {
        f"{stem}.{kind}": getattr(picture, kind)
        for stem, picture in figures.items()
        for kind in ("png", "pdf", "csv")
        if getattr(picture, kind)
    }


def replace_made(folder: Path, files: Files) -> None:
    """Write `files` to `folder`, and delete any left over from the previous report there.

    Files that no report wrote are never changed. If one is in the way, raise an InputError.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with Lock(folder / _LOCK):
            manifest = folder / _MANIFEST
            earlier = set(manifest.read_text("utf-8").splitlines()) if manifest.is_file() else set()
            present = {path.name for path in folder.iterdir()}
            conflicts = sorted(present & set(files) - earlier)
            if conflicts:
                raise InputError(
                    f"{folder / conflicts[0]} is in the way. Move it, or give another --output."
                )
            write_atomically(manifest, "\n".join(sorted(earlier | set(files))))
            for name, content in files.items():
                write_atomically(folder / name, content)
            for name in present & earlier - set(files):
                (folder / name).unlink()
            write_atomically(manifest, "\n".join(sorted(files)))
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Give another --output."
        ) from None
