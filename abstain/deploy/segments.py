"""Reading the column of `--by`, which puts each row in a segment. It need not be a feature."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from abstain.config.slots import ANSWERS, UNTRAINED
from abstain.decisions.certificate import Certificate
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import LabelledSample
from abstain.runs.run import Run
from abstain.runtime.errors import AbstainWarning, InputError, require
from abstain.runtime.messages import pluralize
from abstain.tables.checksums import file_checksum
from abstain.tables.delimited import ALL_HINTS, Hints
from abstain.tables.files import TableFile
from abstain.tables.model_logs import ReplyTable
from abstain.tables.names import as_text, find_column, loose_name, positions
from abstain.tables.nested import flatten
from abstain.tables.privacy import MIN_ROWS, common_values
from abstain.tables.schema import Schema

EMPTY = "(empty)"
RARE = "(rare values)"
MOST_SEGMENTS = 100
NO_TRUE_LABELS = (
    "--by counts each segment's errors, and this run's own rows have no negative labels to count "
    "them by. Have a random sample labelled, and give it to `abstain test` as INPUT."
)


def require_segment_column(by: str, schema: Schema) -> None:
    """Refuse a `--by` that can name no segments for this model."""
    require(isinstance(by, str) and bool(by.strip()), "--by", "the name of one column", by)
    if not schema.columns:
        raise InputError("--by names a column, and this model takes no table. Leave it out.")
    if positions([by], [schema.target or ""]) == [0]:
        raise InputError(
            f"{by!r} holds the labels, so it names no segments. Each class is shown without --by, "
            "and --max_missed limits its errors."
        )


def segments_in(cells: pd.Series, known: Sequence[str] = ()) -> np.ndarray:
    """Return each row's segment. Values that differ only in spelling get one name.

    That is the name in `known`, or else the commonest spelling.

    >>> segments_in(pd.Series(["North", "north ", "North", None, "7"]), ["007"]).tolist()
    ['North', 'North', 'North', '(empty)', '007']
    """
    text = as_text(cells).replace("", EMPTY)
    spellings = text.value_counts().index
    names: dict[str, str] = {}
    for spelling in (*known, *spellings):
        names.setdefault(loose_name(spelling), spelling)
    return text.map({x: names[loose_name(x)] for x in spellings}).to_numpy(object)


def segment_names(segments: np.ndarray, column: str) -> list[str]:
    """Return the distinct segments, or refuse a column that has too many."""
    names = sorted(set(segments))
    if len(names) > MOST_SEGMENTS:
        raise InputError(
            f"{column!r} has {len(names):,} different values, and --by takes at most "
            f"{MOST_SEGMENTS}. Add a column that puts them into bands, and give that."
        )
    return names


def segment_hashes(segments: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return a number for each segment, which is the same however a file spells it."""
    codes, names = pd.factorize(np.asarray(segments, object))
    return pd.util.hash_array(np.array(list(map(loose_name, names)), object)).view(np.int64)[codes]


def without_rare_segments(outcomes: Outcomes, min_rows: int = MIN_ROWS) -> Outcomes:
    """Join the segments that are too rare to be named on a page."""
    sample = outcomes.sample
    values = pd.Series(sample.segment, dtype=object)
    common = common_values(values, sample.units, min_rows)
    segment = common.reindex(values.index, fill_value=RARE).to_numpy(object)
    return replace(outcomes, sample=replace(sample, segment=segment))


def min_rows_of(run: Run) -> int:
    """Return how many rows, or groups, must share a value for a run's files to name it."""
    return int(run.config()["data"]["init_args"].get("min_rows", MIN_ROWS))


def certified_columns(run: Run) -> list[str]:
    """Return the columns by whose segments any of the run's certificates promises."""
    columns = []
    for number in run.certificate_numbers():
        with suppress(InputError):  # a damaged one is reported if it is applied
            columns.append(run.certificate(number).by)
    return list(dict.fromkeys(filter(None, columns)))


def describe_uncovered(
    certificate: Certificate, segments: np.ndarray | None, name: str
) -> list[str]:
    """Say what a certificate by segment cannot be checked on, or does not cover, in some rows.

    Args:
        segments: each row's segment, or None if the rows lack the certificate's column.
    """
    subject = f"Certificate {certificate.number}"
    if segments is None:
        return [
            f"{subject} is for each segment of {certificate.by!r}, which {name} does not show. So "
            "these rows check it only as a whole."
        ]
    count = int((~pd.Series(segments).isin(certificate.segments)).sum())
    if not count:
        return []
    return [
        f"{subject} promises nothing for {pluralize(count, 'row')} of {name}, whose "
        f"{certificate.by!r} is none of its segments. To cover them, certify again."
    ]


class OwnTable:
    """The table from which a run's saved outputs came, read again for its other columns.

    A run keeps no row of it, so the files must still be there, unchanged.
    """

    def __init__(self, run: Run) -> None:
        paths, hints = _own_files(run)
        self.name = " and ".join(path.name for path in paths)
        target = run.model_record().data.target or ""
        may_be_log = run.config()["data"]["class_path"] == ANSWERS
        with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said by `fit`
            files = [TableFile(path, [target], hints) for path in paths]
            readers = [ReplyTable(file) if may_be_log else file for file in files]
            chunks = [pd.concat(reader.chunks()) for reader in readers]
            tables = [flatten(chunk, self.name).cells for chunk in chunks]
        names = list(tables[0].columns)
        for table in tables[1:]:
            places = positions(table.columns, names)
            table.columns = pd.Index(
                [names[n] if n >= 0 else x for x, n in zip(table.columns, places, strict=True)]
            )
        self.cells = pd.concat(tables, join="inner", ignore_index=True)

    def segments(
        self, column: str, sample: LabelledSample, known: Sequence[str] = ()
    ) -> np.ndarray:
        """Return the segment of each row of the run's saved outputs."""
        cells = self.cells[find_column(column, self.cells.columns, self.name)]
        return segments_in(cells, known)[sample.index]


def _own_files(run: Run) -> tuple[list[Path], Hints]:
    """Return the files whose rows the run's saved outputs number, and how to read them."""
    record = run.record()
    config = run.config()
    data = config["data"]
    source = data["init_args"]
    checksums = [record.data]
    if record.kind == "updated":
        source = run.result().get("updated_on", {})
        checksums = record.updated_on[-1:]
    elif data["class_path"] not in ("table", *UNTRAINED) or "updated" in config:
        source = {}
    paths = [Path(source[key]) for key in ("path", "test_path") if source.get(key)]
    advice = (
        "`test` and `certify` can read the column from a labelled table that you give as INPUT."
    )
    if not paths:
        raise InputError(f"{run.folder} names no table in which to find segments. {advice}")
    checked = [*paths, *(Path(source[key]) for key in ("unlabelled", "labels") if source.get(key))]
    if not all(map(Path.is_file, checked)) or file_checksum(checked) not in checksums:
        raise InputError(
            f"--by needs {' and '.join(map(str, checked))} as when {run.folder} was made. Restore "
            f"it. Or {advice}"
        )
    return paths, Hints(**{name: source.get(name) for name in ALL_HINTS.split()})
