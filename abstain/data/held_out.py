"""Any data set without some of its classes, whose test rows are kept aside as a shifted set."""

from dataclasses import replace

import torch

from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import Splits
from abstain.runtime.errors import InputError
from abstain.tables.names import format_names, listed_classes


class HeldOutData(DataView):
    """The classes that stay are numbered anew, and those that are held out come last."""

    def __init__(self, source: DataModule, classes: object) -> None:
        super().__init__(source)
        self.classes = classes

    def load(self) -> Corpus:
        corpus = super().load()
        names, known = [*corpus.schema.classes, *corpus.test_classes], corpus.schema.classes
        gone = listed_classes(self.classes, known, "data.held_out")
        if len(known) - len(gone) < 2:
            raise InputError(f"data.held_out must leave two of the {len(known)} classes, or more.")
        kept = [number for number in range(len(names)) if number not in gone]
        targets = torch.tensor(kept + gone).argsort()[corpus.targets]
        is_novel, test = torch.isin(corpus.targets, torch.tensor(gone)), corpus.splits.test

        def without(splits: Splits) -> Splits:
            left = Splits(*(rows[~is_novel[rows]] for rows in splits))
            if any(len(before) and not len(now) for before, now in zip(splits, left, strict=True)):
                raise InputError("data.held_out leaves a split with no row. Hold out less.")
            return left

        note = (
            f"Held out of all splits: {format_names([names[number] for number in gone])}. To test "
            "on those: abstain test RUN --shift held_out"
        )
        return replace(
            corpus,
            targets=targets,
            splits=without(corpus.splits),
            folds=tuple(map(without, corpus.folds)),
            schema=replace(corpus.schema, classes=[names[n] for n in kept if n < len(known)]),
            notes=(*corpus.notes, note),
            posterior=None,
            held_out=test[is_novel[test]],
        )
