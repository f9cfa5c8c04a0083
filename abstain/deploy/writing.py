"""Decisions as CSV."""

from collections.abc import Iterable
from typing import BinaryIO

import pandas as pd

from abstain.data.reading.names import as_text
from abstain.errors import warn
from abstain.messages import counted
from abstain.spreadsheets import escaped


def write_decisions(frames: Iterable[pd.DataFrame], file: BinaryIO, escape: bool) -> None:
    """In UTF-8, each frame as soon as it comes."""
    guard, changed = escaped if escape else str, 0
    for number, frame in enumerate(frames):
        cells = frame.assign(abstain=frame["abstain"].map({True: "true", False: "false"}))
        for name in frame.columns.drop(["abstain", "score"]):
            # The writer would not quote a lone carriage return, which ends a row.
            text = as_text(frame[name]).str.replace("\r\n?", "\n", regex=True)
            cells[name] = text.map({value: guard(value) for value in text.unique()})
            changed += int((cells[name] != text).sum())
        header = [guard(name) for name in cells.columns] if number == 0 else False
        lines = cells.to_csv(index=False, header=header, lineterminator="\n")
        file.write(lines.encode())
        file.flush()
    if changed:
        warn(
            f"a spreadsheet would run {counted(changed, 'cell')} as a formula, so each has a ' in "
            "front. For the text as it is, add --escape false."
        )
