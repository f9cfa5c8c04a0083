"""What a model must know about its data, and keeps in its description."""

from dataclasses import dataclass
from typing import Any

from abstain.runtime.errors import InputError

MOST_CLASSES = 2_000  # in a user's own table or folder


@dataclass(frozen=True)
class Schema:
    """A data set's classes, input shape and preprocessing, in plain JSON values.

    Args:
        input_shape: empty if the inputs vary in shape, or are several tensors.
        mean, std: one value per feature or channel; None if inputs reach the backbone unscaled.
        columns: for a table, how each column becomes features.
        target: the name of a table's label column.
        date_order: the order of day and month in a table's dates.
        edges: for each standardised feature, the quantiles that a backbone may use as bin edges.
            A trained model's outer edges are rounded, where the exact ones would be one row's.
        encoder: the pretrained network, for images or text.
        embedded_from: the shape of the image or encoded row that a frozen encoder takes, if any.
        text: the number of column `features`, the number of `topics`, and any `encoder`'s config.
            If the encoder is fine-tuned, the number of `tokens` of a text replaces `topics`.
        scores: if the columns are another model's scores, the fields of their `ScoreFormat`. The
            `kind` of a run from answers is "signals".
        expert: the name of the table column that holds an expert's answers.
        amount_columns: how the training data wrote each column that the costs depend on.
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
    amount_columns: list[dict[str, Any]] | None = None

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
    def tunes_text(self) -> bool:
        """Whether the network's inputs hold tokens, for an encoder that is fine-tuned."""
        return "tokens" in (self.text or {})

    @property
    def text_columns(self) -> list[str]:
        return [column["name"] for column in self.columns or [] if column["kind"] == "text"]

    @property
    def only_text(self) -> bool:
        return bool(self.columns) and len(self.text_columns) == len(self.columns or [])

    @property
    def takes_images(self) -> bool:
        return self.raw_dtype == "uint8" and self.raw_shape[:-2] == [3]

    def require_pixels(self, key: str) -> None:
        """Raise an error about the config key `key`, unless the network's inputs are images."""
        if len(self.input_shape) != 3:
            advice = (
                "Add --finetune true, or leave it out." if self.embeds_images else "Leave it out."
            )
            raise InputError(
                f"{key} needs images [channels, height, width], and the network's inputs have the "
                f"shape {self.input_shape}. {advice}"
            )
