"""A key that is repeated in YAML is refused, wherever the YAML comes from."""

from pathlib import Path

import pytest
import yaml

from abstain.config.costs import read_costs
from abstain.config.layers import flag_layer, read_yaml
from abstain.config.yaml_text import parse_yaml
from abstain.runtime.errors import InputError


def test_a_forgotten_dash_in_a_costs_file_is_refused():
    Path("costs.yaml").write_text(
        "review: 1\nmistakes:\n- truth: a\n  answer: b\n  cost: 90\n  truth: b\n  answer: a\n"
    )
    with pytest.raises(InputError, match=r"costs.yaml has the key 'truth' twice, in lines 3 and 6"):
        read_costs(Path("costs.yaml"))


def test_a_repeated_key_in_a_config_or_a_flag_is_refused():
    Path("config.yaml").write_text("data: {folds: 2}\ncost: 0.1\n'data': {target: y}\n")
    with pytest.raises(InputError, match="'data' twice, in lines 1 and 3"):
        read_yaml(Path("config.yaml"))
    with pytest.raises(InputError, match=r"--data.types has the key 'zip' twice"):
        flag_layer({"data.types": "{zip: category, zip: number}"})


@pytest.mark.parametrize(
    "text",
    [
        "a: a\nb: a\nc: [a, a, a]\nd: {a: {a: 1}}",
        "- {a: 1}\n- {a: 2}",
        "x: &x {a: 1}\ny: *x\nz: {<<: *x, a: 2}\nw: x",
    ],
)
def test_equal_values_and_overridden_merges_are_no_repeats(text):
    assert parse_yaml(text, "text") == yaml.safe_load(text)
