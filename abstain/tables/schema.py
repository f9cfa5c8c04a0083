"""What a model must know about its data, and keeps in its description."""

from dataclasses import dataclass
from typing import Any

from abstain.runtime.errors import InputError

MOST_CLASSES = 2_000  # in a user's own table or folder


@dataclass(frozen=True)
class Schema:
    """A data set's classes, input shape and preprocessing, in plain JSON values.

    Args:
        input_shape: empty where the inputs vary in shape, or are several tensors.
        mean, std: for each feature or channel; None where inputs reach the backbone as they are.
        columns: for a table, how each column becomes features.
        target, date_order: its column of labels, and the order of day and month in its dates.
        edges: for each standardised feature, the quantiles at which a backbone may cut it.
        encoder: the pretrained network, for images or text.
        embedded_from: the shape of an image or an encoded row, where a frozen encoder takes that.
        text: the numbers of the columns' `features` and of `topics`, and any `encoder`'s config.
        scores: where the columns are another model's scores, the arguments of `GivenScores`.
        expert: a table's column of an expert's answers.
    """

    classes: list[str]
    input_shape: list[int]
    input_dtype: str
    mean: list[float] | None = None
    std: list[float] | None = None
    columns: list[dict[str, Any]] | None = None
    target: str | None = None
    date_order: str | None = None
    edges: list[list[float]] | None = None
    encoder: str | None = None
    embedded_from: list[int] | None = None
    scores: dict[str, Any] | None = None
    expert: str | None = None
    text: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if len(self.classes) < 2:
            raise InputError(f"the data must have at least two classes, and has {self.classes}.")

    @property
    def raw_shape(self) -> list[int]:
        """The shape of one input as a caller gives it, before any encoder."""
        return self.embedded_from or self.input_shape

    @property
    def raw_dtype(self) -> str:
        return "uint8" if self.embeds_images else self.input_dtype

    @property
    def embeds_images(self) -> bool:
        return bool(self.embedded_from) and not self.columns

    @property
    def text_columns(self) -> list[str]:
        return [each["name"] for each in self.columns or [] if each["kind"] == "text"]

    @property
    def only_text(self) -> bool:
        return bool(self.columns) and len(self.text_columns) == len(self.columns or [])

    @property
    def takes_images(self) -> bool:
        return self.raw_dtype == "uint8" and self.raw_shape[:-2] == [3]

    def require_pixels(self, key: str) -> None:
        """Refuse this key of a config, unless the network's inputs are images."""
        if len(self.input_shape) != 3:
            raise InputError(
                f"{key} needs images [channels, height, width], and the network's inputs have the "
                f"shape {self.input_shape}. "
                + (
                    "Add --finetune true, or leave it out."
                    if self.embeds_images
                    else "Leave it out."
                )
            )
