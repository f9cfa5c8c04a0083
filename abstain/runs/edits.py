"""Edits of a user's source files that they have accepted as making no difference to a run."""

import json
from collections.abc import Mapping

from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runs.writer import RunWriter


def accepted_checksums(run: Run) -> dict[str, list[str]]:
    """Return, by module, the checksums that count as the source which the run was trained with."""
    if not (run.folder / layout.EDITS).is_file():
        return {}
    with run.reading(layout.EDITS) as path:
        stored = json.loads(path.read_bytes())["accepted"]
        return {module: list(checksums) for module, checksums in stored.items()}


def accept(run: Run, sources: Mapping[str, str]) -> None:
    """Let these checksums count as those that the run was trained with."""
    accepted = accepted_checksums(run)
    for module, checksum in sources.items():
        accepted[module] = list(dict.fromkeys([*accepted.get(module, []), checksum]))
    RunWriter(run.folder).write_json(layout.EDITS, {"accepted": accepted})


def as_trained(run: Run, sources: Mapping[str, str]) -> dict[str, str]:
    """Return the checksums of `sources` as they would be without the run's accepted edits.

    A module that only an accepted edit imports is left out.
    """
    accepted = accepted_checksums(run)
    edited = {name for name, checksum in sources.items() if checksum in accepted.get(name, [])}
    if not edited:
        return dict(sources)
    original = run.record().sources
    unedited = {name: checksum for name, checksum in sources.items() if name not in edited}
    return unedited | {name: original[name] for name in edited if name in original}
