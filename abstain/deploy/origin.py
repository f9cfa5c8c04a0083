"""Which run a model is from."""

from typing import NamedTuple


class Origin(NamedTuple):
    """The id of a model's run, and the name of the folder or file from which it was opened."""

    run_id: str
    name: str
