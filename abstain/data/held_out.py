"""Removes some classes from a data set, and keeps their test rows aside as a shifted test set."""

from dataclasses import replace

import torch

from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import Splits
from abstain.runtime.errors import InputError
from abstain.tables.names import format_names, listed_classes


class HeldOutData(DataView):
    """A data set without `classes`. All classes are renumbered, with the held-out ones last."""

    def __init__(self, source: DataModule, classes: object) -> None:
        super().__init__(source)
        self.classes = classes

    def load(self) -> Corpus:
        corpus = super().load()
        known = corpus.schema.classes
        names = [*known, *corpus.test_classes]
        removed = listed_classes(self.classes, known, "data.held_out")
        if len(known) - len(removed) < 2:
            raise InputError(f"data.held_out must leave two of the {len(known)} classes, or more.")
        kept = [number for number in range(len(names)) if number not in removed]
        targets = torch.tensor(kept + removed).argsort()[corpus.targets]
        is_novel = torch.isin(corpus.targets, torch.tensor(removed))
        test = corpus.splits.test

        def without_removed(splits: Splits) -> Splits:
            left = Splits(*(rows[~is_novel[rows]] for rows in splits))
            if any(len(before) and not len(now) for before, now in zip(splits, left, strict=True)):
                raise InputError(
                    "data.held_out leaves a split with no row. Hold out fewer classes."
                )
            return left

        removed_names = format_names([names[number] for number in removed])
        note = (
            f"Held out of all splits: {removed_names}. To test "
            "on those: abstain test RUN --shift held_out"
        )
        return replace(
            corpus,
            targets=targets,
            splits=without_removed(corpus.splits),
            folds=tuple(map(without_removed, corpus.folds)),
            schema=replace(corpus.schema, classes=[names[n] for n in kept if n < len(known)]),
            notes=(*corpus.notes, note),
            posterior=None,
            held_out=test[is_novel[test]],
        )
