"""The tables that only a run from answers has."""

from typing import Any

from abstain.decisions.costs import Costs
from abstain.decisions.summary import reported_split
from abstain.deploy.text_tables import TextTable

_CASES = 1000


def answer_tables(result: dict[str, Any]) -> dict[str, list[TextTable]]:
    """Return the tables under their headings. A run of another kind has none."""
    findings = result.get("answers", {})
    tables = {}
    if findings.get("stages"):
        tables["The chain"] = [_stages(findings["stages"], Costs.of(result))]
    if "alone" in findings:
        tables["The chain"].append(_alone(findings["alone"], result))
    signals = [_signals(name, x) for name, x in findings.get("signals", {}).items() if x]
    return tables | ({"The signals": signals} if signals else {})


def _stages(stages: list[dict[str, Any]], costs: Costs) -> TextTable:
    shares = "asked", "answered", "wrong", "reviewed"
    rows = [
        [x["model"], *(f"{x[key]:.1%}" for key in shares), f"{_CASES * x['paid']:,.3f}"]
        for x in stages
    ]
    title = "Where cases end, and what each model is paid. The shares are of all cases:"
    unit = f" ({costs.unit})" if costs.unit else ""
    paid = f"paid per {_CASES:,} cases{unit}"
    header = ["model", "asked", "then answered", "then answered wrongly", "then reviewed", paid]
    return TextTable(title, header, rows)


def _alone(models: list[dict[str, Any]], result: dict[str, Any]) -> TextTable:
    costs = Costs.of(result)
    metrics = result[reported_split(result)]
    chain = {
        "cost": metrics["abstention_loss"],
        "reviewed": metrics["rejection_ratio"],
        "wrong": (metrics["misclassification_error"] or 0) * (1 - metrics["rejection_ratio"]),
    }
    rules = {"this chain": chain}
    rules |= {f"only {x['model']}": x for x in sorted(models, key=lambda x: x["cost"])}
    rules["only the person"] = {"cost": costs.per_review, "reviewed": 1, "wrong": 0}
    rows = [
        [name, costs.with_unit(x["cost"]), f"{x['reviewed']:.1%}", f"{x['wrong']:.1%}"]
        for name, x in rules.items()
    ]
    title = "The chain compared with single models, which also send doubtful answers to review:"
    header = ["", "cost per case, with calls", "sent to review", "answered wrongly"]
    return TextTable(title, header, rows)


def _signals(model: str, entries: list[dict[str, Any]]) -> TextTable:
    together, *signals = entries
    rows = [["all together", "", f"{together['aurc']:.3f}", f"{together['auroc']:.3f}", ""]]
    for x in signals:
        gain = round(x["aurc_without"] - together["aurc"], 3) + 0.0
        rows.append(
            [x["signal"], x["better"], f"{x['aurc']:.3f}", f"{x['auroc']:.3f}", f"{gain:+.3f}"]
        )
    title = (
        f"The signals of {model}, best first. A lower AURC and a higher AUROC are better. The last "
        "column is how much the AURC of the combined signals rises if that signal is left out."
    )
    return TextTable(title, ["signal", "better if", "AURC", "AUROC", "helps by"], rows)
