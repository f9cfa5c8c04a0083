from pathlib import Path
from types import SimpleNamespace

import pytest

OWN = Path(__file__).with_name("own.py").read_text()


def as_notebook(text=OWN):
    exec(text, names := {"__name__": "__main__"})
    return SimpleNamespace(**names)


@pytest.fixture
def own():
    return as_notebook()


def epochs(number, **more):
    return {"trainer.max_epochs": number, **{k.replace("__", "."): v for k, v in more.items()}}
