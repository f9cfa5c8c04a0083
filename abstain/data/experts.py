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

# Each set's file in the data folder, the images that it labels, and the shares that we hold out.
_PEOPLE = {
    "cifar10n": ("cifar10n/labels.csv.gz", range(50_000), 0.1),
    "cifar10h": ("cifar10h/counts.csv", range(50_000, 60_000), 0.25),
}


def labels_file(name: str) -> Path:
    if not (path := data_folder() / _PEOPLE[name][0]).is_file():
        raise InputError(
            f"--expert.labels {name} needs {path}. Those labels are for non-commercial use, and "
            "are not fetched for you: docs/deferral.md says how to make the file."
        )
    return path


class ExpertData(DataView):
    """Any data with a simulated expert, or the images of CIFAR-10 that people have labelled."""

    def __init__(self, source: DataModule, expert: Expert) -> None:
        super().__init__(source)
        self.expert = expert

    def load(self) -> Corpus:
        corpus, name = super().load(), self.expert.labels
        random = torch.Generator().manual_seed(derived_seed(self.seed, "expert"))
        return self._labelled(corpus, name, random) if name else self._simulated(corpus, random)

    def _simulated(self, corpus: Corpus, random: torch.Generator) -> Corpus:
        targets, classes = corpus.targets, corpus.schema.classes
        known = listed_classes(self.expert.classes, classes, "expert.classes")
        accuracy = 1.0 if self.expert.accuracy is None else self.expert.accuracy
        slips = torch.rand(len(targets), generator=random) >= accuracy
        shifts = slips * torch.randint(1, len(classes), targets.shape, generator=random)
        guesses = torch.randint(len(classes), targets.shape, generator=random)
        knows = torch.isin(targets, torch.tensor(known))
        note = (
            f"A simulated expert is right on {accuracy:.0%} of "
            f"{format_names([classes[number] for number in known])}, and guesses on the others."
        )
        answers = torch.where(knows, (targets + shifts) % len(classes), guesses)
        return replace(corpus, expert=answers, notes=(*corpus.notes, note))

    def _labelled(self, corpus: Corpus, name: str, random: torch.Generator) -> Corpus:
        if corpus.checksum != "official" or corpus.name != "cifar10":
            raise InputError(f"--expert.labels {name} is for --data cifar10.")
        _, images, share = _PEOPLE[name]
        answers = torch.zeros_like(corpus.targets)
        answers[images] = _read_answers(name, corpus.targets[images], corpus.schema.classes, random)
        parts = split_rows(len(images), self.seed, share / (1 - share), share)
        splits = Splits(*(rows + images.start for rows in parts))
        train, val, test = map(len, splits)
        note = (
            f"The expert is one of the people of {name} for each image. Of the images that they "
            f"labelled, {train:,} train, {val:,} validate and {test:,} test."
        )
        notes = (*corpus.notes, note)
        return replace(corpus, expert=answers, splits=splits, notes=notes, departures=())


def _read_answers(name: str, truth: Tensor, classes: list[str], random: torch.Generator) -> Tensor:
    """Return cifar10n's first label of each image, or one of cifar10h's, drawn at random."""
    path, columns = labels_file(name), ["human1"] if name == "cifar10n" else classes
    try:
        table = pd.read_csv(path, usecols=["label", *columns], dtype="int64")
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"cannot read {path}: {first_sentence(error)}. Make it again.") from None
    values = torch.tensor(table[columns].to_numpy())
    sound = values.sum(1).min() > 0 if name == "cifar10h" else values.max() < len(classes)
    if table["label"].tolist() != truth.tolist() or values.min() < 0 or not sound:
        raise InputError(f"{path} does not label CIFAR-10's images, in their order. Make it again.")
    return (values if name == "cifar10n" else values.double().multinomial(1, generator=random))[
        :, 0
    ]
