"""An expert's answer for each row: from a simulation, or from people's labels."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from abstain.config.sections import Expert
from abstain.data.cache import data_folder
from abstain.data.loader import derived_seed
from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import Splits, split_rows
from abstain.runtime.errors import InputError, first_sentence
from abstain.tables.names import format_names, listed_classes

# For each set of human labels: its file in the data folder, the CIFAR-10 images that it labels,
# and the share of those images in each of the validation and test splits.
_HUMAN_LABELS = {
    "cifar10n": ("cifar10n/labels.csv.gz", range(50_000), 0.1),
    "cifar10h": ("cifar10h/counts.csv", range(50_000, 60_000), 0.25),
}


def labels_file(name: str) -> Path:
    """Return the path of the human labels `name`. Raise InputError if the file is missing."""
    path = data_folder() / _HUMAN_LABELS[name][0]
    if not path.is_file():
        raise InputError(
            f"--expert.labels {name} needs {path}. Those labels are for non-commercial use, and "
            "are not fetched for you: docs/deferral.md says how to make the file."
        )
    return path


class ExpertData(DataView):
    """Adds an expert's answers: simulated ones for any data, or human labels for CIFAR-10."""

    def __init__(self, source: DataModule, expert: Expert) -> None:
        super().__init__(source)
        self.expert = expert

    def load(self) -> Corpus:
        corpus = super().load()
        generator = torch.Generator().manual_seed(derived_seed(self.seed, "expert"))
        if self.expert.labels:
            return self._with_human_labels(corpus, self.expert.labels, generator)
        return self._with_simulated_expert(corpus, generator)

    def _with_simulated_expert(self, corpus: Corpus, generator: torch.Generator) -> Corpus:
        targets = corpus.targets
        classes = corpus.schema.classes
        known = listed_classes(self.expert.classes, classes, "expert.classes")
        accuracy = 1.0 if self.expert.accuracy is None else self.expert.accuracy
        mistakes = torch.rand(len(targets), generator=generator) >= accuracy
        shifts = mistakes * torch.randint(1, len(classes), targets.shape, generator=generator)
        guesses = torch.randint(len(classes), targets.shape, generator=generator)
        knows = torch.isin(targets, torch.tensor(known))
        note = (
            f"A simulated expert is right on {accuracy:.0%} of "
            f"{format_names([classes[number] for number in known])}, and guesses on the others."
        )
        answers = torch.where(knows, (targets + shifts) % len(classes), guesses)
        return replace(corpus, expert=answers, notes=(*corpus.notes, note))

    def _with_human_labels(self, corpus: Corpus, name: str, generator: torch.Generator) -> Corpus:
        if corpus.checksum != "official" or corpus.name != "cifar10":
            raise InputError(f"--expert.labels {name} is for --data cifar10.")
        _, images, share = _HUMAN_LABELS[name]
        answers = torch.zeros_like(corpus.targets)
        answers[images] = _read_answers(
            name, corpus.targets[images], corpus.schema.classes, generator
        )
        parts = split_rows(len(images), self.seed, share / (1 - share), share)
        splits = Splits(*(rows + images.start for rows in parts))
        train, val, test = map(len, splits)
        note = (
            f"The expert is one of the people of {name} for each image. Of the images that they "
            f"labelled, {train:,} train, {val:,} validate and {test:,} test."
        )
        notes = (*corpus.notes, note)
        return replace(corpus, expert=answers, splits=splits, notes=notes, departures=())


def _read_answers(
    name: str, truth: Tensor, classes: list[str], generator: torch.Generator
) -> Tensor:
    """Return cifar10n's first label of each image, or one of cifar10h's, drawn at random."""
    path = labels_file(name)
    columns = ["human1"] if name == "cifar10n" else classes
    try:
        table = pd.read_csv(path, usecols=["label", *columns], dtype="int64")
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"cannot read {path}: {first_sentence(error)}. Make it again.") from None
    values = torch.tensor(table[columns].to_numpy())
    valid = values.sum(1).min() > 0 if name == "cifar10h" else values.max() < len(classes)
    if table["label"].tolist() != truth.tolist() or values.min() < 0 or not valid:
        raise InputError(f"{path} does not label CIFAR-10's images, in their order. Make it again.")
    if name == "cifar10n":
        return values[:, 0]
    return values.double().multinomial(1, generator=generator)[:, 0]
