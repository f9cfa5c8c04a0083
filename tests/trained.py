"""A run of the table recipe that the tests share."""

import os
import shutil
from contextlib import chdir
from unittest.mock import patch
from warnings import catch_warnings

import pytest

from abstain.cli.main import main
from tests.tables import ALL_MEMBERS, customers, fit_command


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with chdir(folder), patch.dict(os.environ, WANDB_MODE="disabled"), catch_warnings():
        customers(1500).to_csv("past.csv", index=False)
        customers(600, seed=1).to_csv("new.csv", index=False)
        assert main(fit_command(more=ALL_MEMBERS).split()) == 0
    return folder


@pytest.fixture
def trained(trained_once, tmp_path):
    """past.csv, new.csv and run/ in the working folder."""
    shutil.copytree(trained_once, tmp_path, dirs_exist_ok=True)
