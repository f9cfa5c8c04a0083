"""Run the fenced blocks of a page as a reader would run them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

ROOT = Path(__file__).parents[2]
# For the data of the examples in Python, within three standard errors.
X = np.linspace(-6, 6, 1001)
BAYES = np.trapezoid(np.minimum(0.2, norm.cdf(-abs(X) / 0.5)) * norm.pdf(X), X)
NEAR_BAYES = pytest.approx(BAYES, abs=0.015)


def follow(page, cli, flags="", smaller=()):
    """Save each block that starts with a file name, and run the others. `fit` also gets `flags`.

    A block of `text` is output, and is skipped. The blocks of Python share their variables.
    `smaller` holds pairs of a text in the page and what to run in its place.
    """
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for written, run in smaller:
        assert written in text
        text = text.replace(written, run)
    outputs = []
    session = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "text":
            continue
        if named := re.match(r"[#%] (\S+\.\w+)\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, session)
        else:
            outputs += [run_line(line, cli, flags) for line in code.splitlines()]
    return outputs


def run_line(line, cli, flags):
    command, _, file = line.removeprefix("abstain ").partition(" > ")
    out = cli("", *shlex.split(f"{command} {flags * command.startswith('fit')}")).ok().out
    if file:
        Path(file).write_text(out, encoding="utf-8")
    return out
