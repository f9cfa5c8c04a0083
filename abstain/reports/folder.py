"""A folder of tables and figures, which can be made anew beside the user's own files."""

from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from abstain.reports.figures.layout import RenderedFigure
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically

_MADE, _LOCK = ".made", ".lock"

Files = dict[str, bytes | str]


def figure_files(figures: Mapping[str, RenderedFigure]) -> Files:
    return {
        f"{stem}.{kind}": getattr(picture, kind)
        for stem, picture in figures.items()
        for kind in ("png", "pdf", "csv")
        if getattr(picture, kind)
    }


def replace_made(folder: Path, files: Files) -> None:
    """Put these files in the place of those that were last made here, and touch no others."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            record = folder / _MADE
            earlier = set(record.read_text("utf-8").splitlines()) if record.is_file() else set()
            present = {path.name for path in folder.iterdir()}
            if foreign := sorted(present & set(files) - earlier):
                raise InputError(
                    f"{folder / foreign[0]} is in the way. Move it, or give another --output."
                )
            write_atomically(record, "\n".join(sorted(earlier | set(files))))
            for name, content in files.items():
                write_atomically(folder / name, content)
            for name in present & earlier - set(files):
                (folder / name).unlink()
            write_atomically(record, "\n".join(sorted(files)))
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Give another --output."
        ) from None
