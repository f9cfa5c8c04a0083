"""Opening a run's model. It imports torch only for a run whose scorer needs it."""

from collections.abc import Collection
from functools import partial

from abstain.deploy.answers.model import AnswersModel
from abstain.deploy.answers.scorer import AnswersScorer
from abstain.deploy.origin import Origin
from abstain.deploy.run_model import RunModel
from abstain.deploy.scorers import CONFUSION_KEY, ColumnScorer, RunScorer
from abstain.runs import layout
from abstain.runs.records import ModelRecord
from abstain.runs.run import Run
from abstain.runtime.process import importing_torch


def open_model(run: Run, certified: bool = False, trust: Collection[str] = ()) -> RunModel:
    """Return a finished run's model, with its own rule or that of its latest certificate."""
    run.require_finished()
    certificate = run.latest_certificate() if certified else None
    record = run.model_record()
    scorer = _open_scorer(run, record, trust)
    validation = partial(run.outputs, "val")
    model_class = AnswersModel if record.scorer.kind == "answers" else RunModel
    if not record.data.columns:
        from abstain.scoring.datasets import TensorModel  # its scorer has imported torch

        model_class = TensorModel
    model = model_class(record, scorer, run.policy(record), certificate, validation, run.reference)
    model.origin = Origin(run.record().id, run.folder.resolve().name)
    return model


def _open_scorer(run: Run, record: ModelRecord, trust: Collection[str]) -> RunScorer:
    if record.scorer.kind == "answers":
        weights = run.weight_arrays(lambda _: True)
        with run.reading(layout.WEIGHTS):
            return AnswersScorer.of(record.scorer, weights)
    if record.scorer.kind != "columns":
        with importing_torch():
            from abstain.scoring.scorer import TorchScorer, load_module
        return TorchScorer(load_module(run, trust, record))
    arrays = run.weight_arrays(lambda key: key == CONFUSION_KEY)
    with run.reading(layout.WEIGHTS):
        scorer = ColumnScorer.of(record.data)
        if scorer.score_format.kind != "answer":
            return scorer
        return ColumnScorer.of(record.data, arrays[CONFUSION_KEY])
