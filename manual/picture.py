"""Draw the README's picture: one model that must answer every case, and the same with abstention.

Run it as `python -m manual.picture`. The data are two columns of the Wisconsin breast cancer table.
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from abstain import AbstainingClassifier

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "readme.png"
COST = 0.1
COLUMNS = ["mean radius", "mean texture"]
CLASSES = ("malignant", "benign")
REVIEW = len(CLASSES)  # the label of an abstention
POINT_COLOURS = ("#d55e00", "#0072b2")
AREA_COLOURS = ListedColormap(["#fbe6d6", "#dcecf7", "#c9c9c9"])


def draw_cases(panel: Axes, cases: NDArray, truth: NDArray, decisions: NDArray) -> str:
    """Draw the cases, ring the wrong answers, and return a line on what the decisions cost."""
    for label, name in enumerate(CLASSES):
        x, y = cases[truth == label].T
        panel.scatter(x, y, s=9, color=POINT_COLOURS[label], label=name)
    reviewed = decisions == REVIEW
    wrong = ~reviewed & (decisions != truth)
    x, y = cases[wrong].T
    panel.scatter(x, y, s=55, color="none", edgecolor="black", label="wrong answer")
    cost = wrong.sum() + COST * reviewed.sum()
    return f"{wrong.sum()} wrong, {reviewed.sum()} reviewed: total cost {cost:g}"


def main() -> None:
    table = load_breast_cancer(as_frame=True)
    past, cases, past_truth, truth = train_test_split(
        table.data[COLUMNS].to_numpy(), table.target.to_numpy(), test_size=0.5, random_state=0
    )
    model = AbstainingClassifier(COST, abstain_label=REVIEW).fit(past, past_truth)
    rules = {
        "Answering every case": lambda rows: model.predict_proba(rows).argmax(axis=1),
        "Sending the grey area to a person": model.predict,
    }
    radius, texture = np.meshgrid(np.linspace(6, 28, 330), np.linspace(9, 35, 260))
    grid = np.column_stack([radius.ravel(), texture.ravel()])

    figure = Figure(figsize=(8.4, 3.3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (title, decide) in zip(panels, rules.items(), strict=True):
        areas = decide(grid).reshape(radius.shape)
        panel.pcolormesh(radius, texture, areas, cmap=AREA_COLOURS, vmin=0, vmax=REVIEW)
        outcome = draw_cases(panel, cases, truth, decide(cases))
        panel.set_title(f"{title}\n{outcome}", fontsize=11)
        panel.set(xlabel=COLUMNS[0], xlim=(6, 28), ylim=(9, 35))
    panels[0].set_ylabel(COLUMNS[1])
    panels[0].legend(loc="lower right", fontsize=8)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
