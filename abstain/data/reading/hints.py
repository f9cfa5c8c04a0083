"""What a user may say about a file where the file itself does not."""

import codecs
from dataclasses import dataclass

from abstain.errors import InputError, require


@dataclass(frozen=True)
class Hints:
    """`prefix` starts the flag of each hint, for messages."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    prefix: str = "--"

    def __post_init__(self) -> None:
        marks, orders = (None, ".", ","), (None, "dmy", "mdy")
        require(self.decimal in marks, f"{self.prefix}decimal", "'.' or ','", self.decimal)
        require(
            self.date_order in orders, f"{self.prefix}date_order", "dmy or mdy", self.date_order
        )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"{self.prefix}encoding must be one such as cp1250, got {self.encoding}."
            ) from None
