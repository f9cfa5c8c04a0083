"""Whether a run's data and code are still what they were."""

from abstain.runs.reader import Run


def changes(run: Run, data: str, sources: dict[str, str]) -> list[str]:
    """A phrase for each of these checksums that differs from the run's."""
    record = run.record()
    edited = [name for name, checksum in sources.items() if record["sources"].get(name) != checksum]
    return [
        *(["the data has changed"] if record["data"] != data else []),
        *(f"the source of {name} has changed" for name in edited),
    ]
