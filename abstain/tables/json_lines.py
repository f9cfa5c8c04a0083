"""Reading a JSON Lines file as a table, with a row for each line and a column for each field."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from abstain.runtime.errors import InputError, first_sentence
from abstain.tables.header import column_names
from abstain.tables.nested import frame_of_fields
from abstain.tables.text_file import TextFile

_CHUNK_CHARACTERS = 8_000_000
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def is_json(file: TextFile) -> bool:
    """Return whether a file starts like a JSON object, or like a list of them."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*["}]', file.start))


def json_chunks(file: TextFile, keep_empty: bool) -> Iterator[pd.DataFrame]:
    """Yield the rows in chunks, indexed by line number. `keep_empty` keeps lines such as `{}`.

    The file is read twice, so that every chunk has a column for each field of any line.
    """
    fields = list(dict.fromkeys(field for _, _, record in _records(file) for field in record))
    names = column_names(fields, str(file.path))
    records: dict[int, dict[str, Any]] = {}
    characters = 0
    for number, line, record in _records(file):
        if characters >= _CHUNK_CHARACTERS:
            yield frame_of_fields(records, fields).set_axis(names, axis=1)
            records = {}
            characters = 0
        if keep_empty or any(value is not None for value in record.values()):
            records[number] = record
            characters += len(line) + len(fields)
    yield frame_of_fields(records, fields).set_axis(names, axis=1)


def _records(file: TextFile) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield the number, the text and the object of each line that is not blank."""
    for number, line in enumerate(file.lines(), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else first_sentence(error)
            raise _not_an_object(file, number, cause) from None
        if not isinstance(record, dict):
            raise _not_an_object(file, number, f"it starts with {line.strip()[:20]!r}")
        if _SURROGATE.search(line):
            # A text that was cut inside an emoji ends in half a character, which pandas refuses.
            record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
        yield number, line, record


def _not_an_object(file: TextFile, number: int, cause: str) -> InputError:
    return InputError(
        f"line {number:,} of {file.path} is not a JSON object ({cause}). Save the file as JSON "
        "Lines, with one whole object on each line."
    )
