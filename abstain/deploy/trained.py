"""A trained model with its decision rule, and its decisions as CSV."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import torch
from torch import Tensor, nn

from abstain.data.names import as_text
from abstain.data.tabular.delimited import Hints
from abstain.decisions.rule import Decision, decide
from abstain.deploy.inputs import InputBatch, InputReader
from abstain.losses.batch import count_rows
from abstain.losses.surrogate import Surrogate
from abstain.runs.model import Model
from abstain.runs.reader import Run
from abstain.runtime.errors import InputError, replace_flags, reworded, warn
from abstain.runtime.messages import pluralize
from abstain.runtime.text import escaped

OUTPUT_COLUMNS = ("prediction", "abstain", "score", "best_guess")


class TrainedModel:
    """A trained model, which abstains where the score is at most `threshold`, as `rule` says."""

    def __init__(self, model: Model, certificate: dict[str, Any] | None = None) -> None:
        self.model, self.schema = model.eval(), model.description.data
        self.classes, self.cost = self.schema.classes, model.description.cost
        self.certificate = certificate
        self.threshold, self.rule = rule_of(self.cost, certificate)

    @property
    def method(self) -> Surrogate:
        return self.model.surrogate

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def backbone(self) -> nn.Module:
        return self.model.network.get_submodule("predictor.backbone")

    def predict(self, data: Any, **hints: str) -> pd.DataFrame:
        """Return a decision for each row of a table or its file, or each image in a folder.

        Labels that are all whole numbers, or True and False, come back as those; others as text.
        """
        reader, names = (
            InputReader(self.schema, Hints(**hints, prefix="")),
            typed_classes(self.classes),
        )
        frame = pd.concat(self.decisions(reader.parts(data), names))
        return frame if isinstance(data, pd.DataFrame) else frame.reset_index(drop=True)

    def decisions(self, parts: Iterator[InputBatch], names: pd.Series) -> Iterator[pd.DataFrame]:
        for part in parts:
            scores, acceptance = self.outputs(part.inputs)
            decision = decide(scores, acceptance, self.threshold)
            yield part.ids.assign(**decision_columns(decision, acceptance, names))

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores, and the acceptance in float64."""
        rows = count_rows(inputs)
        scores, acceptance = self.model(inputs if rows else self.schema.raw_example())
        return scores[:rows], acceptance[:rows].double()


def decision_columns(decision: Decision, acceptance: Tensor, names: pd.Series) -> dict[str, Any]:
    guess, abstain = names.array[decision.guess.numpy()], decision.abstain.numpy()
    columns = pd.Series(guess).mask(abstain).array, abstain, acceptance.numpy(), guess
    return dict(zip(OUTPUT_COLUMNS, columns, strict=True))


def load(run: str | Path, certified: bool = False, trust: Collection[str] = ()) -> TrainedModel:
    """Load the model of a finished run, with its decision rule.

    Args:
        run: the folder that `abstain fit` made.
        certified: decide by the run's latest certificate, not by its own rule.
        trust: the modules of the run's own code that may be imported. No others are.

    Example:
        >>> model = load("runs/biopsies")  # doctest: +SKIP
        >>> model.predict("new.csv")[["prediction", "abstain"]]  # doctest: +SKIP
    """
    opened = Run(Path(run))
    with reworded(for_python):
        return open_model(opened, certified, [trust] if isinstance(trust, str) else trust)


def open_model(run: Run, certified: bool, trust: Collection[str]) -> TrainedModel:
    run.require_finished()
    certificate = latest_certificate(run) if certified else None
    return TrainedModel(run.model(trust), certificate)


def for_python(message: str) -> str:
    """Reword a message for a caller who has arguments and keys in the place of flags."""
    message = re.sub(
        r"--trust [\w.]*\w( --trust [\w.]*\w)*",
        lambda flags: f"trust={flags[0].split()[1::2]}",
        message,
    )
    return replace_flags(message.replace("in a new --run_dir", "in a new folder"), str)


def latest_certificate(run: Run) -> dict[str, Any]:
    if not (numbers := run.certificate_numbers()):
        raise InputError(
            f"{run.folder} has no certificate. Make one with `abstain certify`, or leave out "
            "--certified."
        )
    return run.certificate(numbers[-1])


def rule_of(cost: float, certificate: dict[str, Any] | None) -> tuple[float, str]:
    if certificate is None:
        return 0.0, f"the model's own, for a cost of {cost}: it abstains where the score is <= 0."
    promise = f"certificate {certificate['number']}, that {certificate['promise']}"
    if (threshold := certificate["threshold"]) is None:
        return -math.inf, f"{promise}: it never abstains."
    return threshold, f"{promise}: it abstains where the score is <= {threshold:.6g}."


def typed_classes(classes: list[str]) -> pd.Series:
    if set(classes) == {"False", "True"}:
        return pd.Series([name == "True" for name in classes], dtype="boolean")
    whole = (n.removeprefix("-").isdecimal() and len(n) < 19 and str(int(n)) == n for n in classes)
    if all(whole):
        return pd.Series(list(map(int, classes)), dtype="Int64")
    return pd.Series(classes, dtype="string")


def write_decisions(frames: Iterable[pd.DataFrame], file: BinaryIO, escape: bool) -> None:
    """Write decisions as UTF-8 CSV, each frame as soon as it comes."""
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
            f"a spreadsheet would run {pluralize(changed, 'cell')} as a formula, so each has a ' "
            "in front. For the text as it is, add --escape false."
        )
