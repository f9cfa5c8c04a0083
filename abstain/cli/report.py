"""make the tables, figures and page of a run or a sweep, or of several together"""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="RUN|SWEEP", help="a sweep may be unfinished"
    )

    def repeatable(flag: str, metavar: str, meaning: str) -> None:
        meaning += "; may be repeated"
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)

    best = "keep only the value of this swept setting that is best on validation data"
    repeatable("--select", "KEY", best)
    repeatable(
        "--columns", "METRIC,…", "such as abstention_loss,aurc,auroc,ece,error@90,coverage@5"
    )
    repeatable("--names", "METHOD=NAME", "what to call a method, as in chow=Softmax")
    repeatable("--order", "METHOD,…", "the methods to put first")
    parser.add_argument(
        "--against",
        metavar="METHOD",
        help="test this method against each other one, with Holm's correction",
    )
    parser.add_argument(
        "--defaults",
        action="store_true",
        help="for a search, show each method's defaults beside its tuned row",
    )
    parser.add_argument(
        "--published",
        action="store_true",
        help="show the figures of Zhang et al., and how the runs depart from their protocol",
    )
    parser.add_argument(
        "--spread", default="ci95", metavar="ci95|std", help="half the 95%% interval, by default"
    )
    parser.add_argument(
        "--samples",
        action="store_true",
        help="show some of a run's own texts or images on the page",
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="show a run's figures in each of its segments"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="by default report/ inside it")


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("report", rest)
    for pair in arguments.names:
        if "=" not in pair:
            raise InputError(f"--names takes METHOD=NAME, such as chow=Softmax, got {pair!r}.")

    from abstain.api.report import make_report
    from abstain.reports.report import PAGE

    prepare_process()
    report = make_report(
        arguments.folders,
        columns=_items(arguments.columns),
        names=dict(map(_method_and_name, arguments.names)),
        order=_items(arguments.order),
        spread=arguments.spread,
        select=arguments.select,
        against=arguments.against,
        published=arguments.published,
        defaults=arguments.defaults,
        samples=arguments.samples,
        by=arguments.by,
        output=arguments.output,
    )
    print(report.text)
    page = report.folder / PAGE
    info(f"The tables and figures are in {report.folder}, and all on one page in {page}")


def _items(lists: list[str]) -> list[str]:
    return [item.strip() for each in lists for item in each.split(",")]


def _method_and_name(pair: str) -> tuple[str, str]:
    """Split at the = that follows a row's label, whose own settings each have one too.

    >>> _method_and_name("mcs optimizer.lr=0.1=MCS (lr=0.1)")
    ('mcs optimizer.lr=0.1', 'MCS (lr=0.1)')
    """
    match = re.fullmatch(r"([^= ]*(?: \(\w+\))?(?: [\w.]+=[^=]*?)*|[^=]*)=(.*)", pair, re.DOTALL)
    assert match
    return match[1], match[2]
