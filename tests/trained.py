"""A run of the table recipe that the tests share."""

import os
import shutil
from contextlib import chdir
from unittest.mock import patch
from warnings import catch_warnings

import pytest

from abstain.cli.main import main
from tests.tables import ALL_MEMBERS, customers, fit_command


def fit_in(folder, past, new):
    """Save the tables as past.csv and new.csv, and fit run/ with all members on the first."""
    with chdir(folder), patch.dict(os.environ, WANDB_MODE="disabled"), catch_warnings():
        past.to_csv("past.csv", index=False)
        new.to_csv("new.csv", index=False)
        assert main(fit_command(more=ALL_MEMBERS).split()) == 0
    return folder


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    return fit_in(tmp_path_factory.mktemp("trained"), customers(1500), customers(600, seed=1))


@pytest.fixture
def trained(trained_once, tmp_path):
    """past.csv, new.csv and run/ in the working folder."""
    shutil.copytree(trained_once, tmp_path, dirs_exist_ok=True)
