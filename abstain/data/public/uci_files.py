"""UCI tables on disk: the three in the package, and any other fetched once through ucimlrepo."""

import json
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from abstain.data.cache import data_folder, download_lock
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.files import write_atomically

SHIPPED = {149: "vehicle", 146: "satimage", 110: "yeast"}


class Source(NamedTuple):
    """A CSV file, its possible targets, and the columns that are neither those nor features."""

    name: str
    path: Path
    targets: list[str]
    others: list[str]


def canonical(name: str | int) -> str | int:
    """Return the table's name if it ships with the package, and otherwise its UCI id."""
    if name in SHIPPED.values():
        return name
    if not str(name).isdecimal() or not int(name):
        raise unknown_name(
            "UCI table", str(name), SHIPPED.values(), ", or give a UCI id such as 53"
        )
    return SHIPPED.get(int(name), int(name))


def locate(name: str | int, timeout: float) -> Source:
    """Return the file and column roles of a table, downloading it if needed."""
    if isinstance(name, str):
        path = Path(__file__).parents[1] / "tables" / f"{name}.csv"
        return Source(name, path, ["class"], ["sequence_name"])

    path = data_folder() / "uci" / f"{name}.csv"
    if not path.is_file():
        with download_lock(f"uci{name}"):
            if not path.is_file():
                _fetch(name, path, timeout)
    roles = path.with_suffix(".json")
    if not roles.is_file():  # the user has put the table there
        return Source(f"uci{name}", path, [], [])
    try:
        return Source(f"uci{name}", path, **json.loads(roles.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{roles} is corrupt. Delete it and {path} to fetch them again.") from None


def _fetch(uci_id: int, path: Path, timeout: float) -> None:
    try:
        fetched = _ask_ucimlrepo(uci_id).result(timeout)
        table = fetched.data.original
        expected_rows = fetched.metadata.num_instances
        if expected_rows and len(table) < expected_rows:  # ucimlrepo misses truncated downloads
            raise OSError(f"only {len(table):,} of {expected_rows:,} rows arrived")
    except Exception as error:
        timed_out = isinstance(error, TimeoutError)
        cause = f"no answer within --data.timeout {timeout:g} seconds" if timed_out else error
        raise InputError(
            f"could not fetch UCI data set {uci_id} ({cause}). Check the id, or put "
            f"https://archive.ics.uci.edu/static/public/{uci_id}/data.csv at {path} "
            "and name its target with --data.target."
        ) from None

    names = fetched.variables["name"]
    role = fetched.variables["role"]
    roles = {
        "targets": names[role == "Target"].tolist(),
        "others": names[~role.isin(["Target", "Feature"])].tolist(),
    }
    write_atomically(path.with_suffix(".json"), json.dumps(roles))
    write_atomically(path, table.to_csv(index=False))


def _ask_ucimlrepo(uci_id: int) -> Future[Any]:
    """Fetch in a daemon thread, because the client has no timeout and may never return."""
    from ucimlrepo import fetch_ucirepo

    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(fetch_ucirepo(id=uci_id))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return answer
