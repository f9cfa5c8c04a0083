"""A sweep's W&B workspaces, as code: one saved view for each data set."""

from collections.abc import Iterator
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as spaces
from wandb_workspaces.expr import And

from abstain.config import Config
from abstain.config.identity import data_name, grouped, settings_of, varying
from abstain.decisions.summary import METRICS
from abstain.runtime.errors import InputError, RunError, first_sentence
from abstain.tracking.run import COVERAGE, RISK, STEP
from abstain.tracking.session import project_of, require_login

_CURVES = {
    **METRICS,
    "surrogate_loss": "surrogate loss",
    "error_without_abstention": "error, never abstaining",
}


def make_workspaces(configs: list[Config], entity: str = "") -> list[spaces.Workspace]:
    """Build the workspaces without contacting W&B. `entity` is used if the sweep names none."""
    configs = [config for config in configs if config["wandb"]["enabled"]]
    if not configs:
        raise InputError("the sweep's trials ran with W&B off, so it has nothing to show.")

    def workspace_key(config: Config) -> list[str]:
        return [
            data_name(config),
            *(config["wandb"][key] for key in ("entity", "project", "group")),
        ]

    return [_workspace(group, entity) for group in grouped(configs, workspace_key)]


def save_workspaces(configs: list[Config]) -> Iterator[str]:
    """Save each workspace and yield its URL. Each is a new view, so no edited view is lost."""
    import wandb

    make_workspaces(configs)
    require_login()
    try:
        for workspace in make_workspaces(configs, wandb.Api(timeout=20).default_entity or ""):
            yield workspace.save().url
    except Exception as error:  # the client raises many exception types
        raise RunError(
            f"W&B did not save the dashboard ({first_sentence(error)}). Check the network, and "
            "that the project exists: `abstain upload` creates it from a sweep that ran offline."
        ) from None


def _workspace(configs: list[Config], entity: str) -> spaces.Workspace:
    settings = configs[0]["wandb"]
    data = data_name(configs[0])
    # Curves are averaged over seeds only, so runs are also grouped by every other varying setting.
    varying_keys = [
        key for key in varying(list(map(settings_of, configs))) if key not in ("method", "seed")
    ]
    group_keys = ["method", *(_config_path(configs, key) for key in varying_keys)]
    runs = spaces.RunsetSettings(
        filters=And(spaces.Metric("Group") == settings["group"], spaces.Config("dataset") == data),
        groupby=[spaces.Config(key) for key in group_keys],
    )

    def lines(title: str, x: str, **y: Any) -> panels.LinePlot:
        grouping: Config = {"groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
        by_method = None if varying_keys else panels.Config("method")
        return panels.LinePlot(title=title, x=x, groupby=by_method, **grouping, **y)

    sections: dict[str, list[Any]] = {
        f"{title} curves": [
            lines(f"{title} {name}", "epoch", y=[f"{split}/{metric}"])
            for metric, name in _CURVES.items()
        ]
        for split, title in (("val", "Validation"), ("train", "Training"))
    }
    sections["Risk and coverage"] = [lines("Test error against coverage", COVERAGE, y=[RISK])]
    sections["Each step"] = [
        lines("Training loss", STEP, y=["step/surrogate_loss"]),
        lines("The loss with the method's own terms", STEP, metric_regex="^step/(?!number$).*"),
    ]
    sections["Against the cost"] = [
        panels.ScatterPlot(
            title=f"Test {name} against c",
            x=panels.Config("costs.review" if "costs" in configs[0] else "cost"),
            y=panels.SummaryMetric(f"test/{metric}"),
        )
        for metric, name in METRICS.items()
    ]
    name = "".join(filter(str.isascii, f"{settings['group']}: {data}"))  # W&B refuses emoji
    return spaces.Workspace(
        entity=settings["entity"] or entity,
        project=project_of(settings),
        name=name,
        sections=[
            spaces.Section(name=title, panels=plots, is_open=True)
            for title, plots in sections.items()
        ],
        runset_settings=runs,
    )


def _config_path(configs: list[Config], key: str) -> str:
    """Return the dotted path of a setting in a run's W&B config."""
    if key.startswith("method."):
        return key.replace("method", "method_args", 1)
    value: Any = next(config for config in configs if key in settings_of(config))
    path = []
    for part in key.split("."):
        steps = [part] if part in value else ["init_args", part]
        for step in steps:
            value = value[step]
        path += steps
    if isinstance(value, dict):
        path.append("class_path")
    return ".".join(path)
