"""Removes some classes from a data set, and keeps their test rows aside as a shifted test set."""

from dataclasses import replace

import torch

from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import held_out_numbers, without_classes
from abstain.tables.names import format_names


class HeldOutData(DataView):
    """A data set without `classes`. All classes are renumbered, with the held-out ones last.

    The source has already left those classes out of its scaling, by `splits_to_fit`.
    """

    def __init__(self, source: DataModule, classes: object) -> None:
        super().__init__(source)
        self.classes = classes

    def load(self) -> Corpus:
        corpus = super().load()
        known = corpus.schema.classes
        names = [*known, *corpus.test_classes]
        removed = held_out_numbers(self.classes, known)
        kept = [number for number in range(len(names)) if number not in removed]
        targets = torch.tensor(kept + removed).argsort()[corpus.targets]
        is_novel = torch.isin(corpus.targets, torch.tensor(removed))
        test = corpus.splits.test
        removed_names = format_names([names[number] for number in removed])
        note = (
            f"Held out of all splits: {removed_names}. To test "
            "on those: abstain test RUN --shift held_out"
        )
        return replace(
            corpus,
            targets=targets,
            splits=without_classes(corpus.splits, corpus.targets, removed),
            folds=tuple(without_classes(fold, corpus.targets, removed) for fold in corpus.folds),
            schema=replace(corpus.schema, classes=[names[n] for n in kept if n < len(known)]),
            notes=(*corpus.notes, note),
            posterior=None,
            held_out=test[is_novel[test]],
        )
