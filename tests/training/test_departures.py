"""`fit` compares a run with the paper only if it is one of the paper's experiments."""

import pytest

from tests.conftest import result_of


@pytest.mark.parametrize(
    ("words", "is_the_papers"),
    [
        ("--config vehicle --method mcs", True),
        ("--config vehicle --method mao_single", False),
        ("--config synthetic --method mcs --data.samples 200", False),
    ],
)
def test_only_the_papers_experiments_mention_it(cli, words, is_the_papers):
    done = cli(f"fit {words} --mend.enabled true --trainer.max_epochs 1 --run_dir run").ok()
    assert "cross-entropy term" in done.err
    assert ("Departure from the paper" in done.err) == is_the_papers
    assert ("--mend.enabled false" in done.err) == is_the_papers
    assert ("paper" in done.err + done.out) == is_the_papers
    assert result_of("run")["departures"]
