"""write tables, figures and a web page for one or more runs or sweeps"""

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
        "folders",
        type=Path,
        nargs="+",
        metavar="RUN|SWEEP",
        help="the folder of a run or a sweep, which may be unfinished. Several are merged.",
    )

    def repeatable(flag: str, metavar: str, meaning: str) -> None:
        meaning += ". May be repeated."
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)

    repeatable(
        "--select",
        "KEY",
        "among rows that differ only in this swept key, keep the one with the lowest mean "
        "validation loss",
    )
    repeatable(
        "--columns",
        "METRIC,…",
        "the metrics to show, such as abstention_loss,aurc,auroc,ece,error@90,coverage@5",
    )
    repeatable(
        "--names",
        "METHOD=NAME",
        "a display name for a method, as in chow=Softmax, or for one row, as in "
        "'mcs method.phi=logistic=Smooth MCS'",
    )
    repeatable("--order", "METHOD,…", "the methods to list first")
    parser.add_argument(
        "--against",
        metavar="METHOD",
        help="test this method against each other one, with Holm's correction. Give its name, its "
        "display name or its row's whole label.",
    )
    parser.add_argument(
        "--defaults",
        action="store_true",
        help="for a search, add a row with each method's default settings beside its tuned row",
    )
    parser.add_argument(
        "--published",
        action="store_true",
        help="show the figures that Zhang et al. published for the same data set, cost and method, "
        "and list how the runs depart from their protocol",
    )
    parser.add_argument(
        "--spread",
        default="ci95",
        metavar="ci95|std",
        help="what ± and the bands of the risk-coverage curves show: the 95%% confidence interval "
        "(ci95, the default), or the standard deviation over the seeds (std)",
    )
    parser.add_argument(
        "--samples",
        action="store_true",
        help="for a single run, put its most doubtful texts or images and its most confident "
        "mistakes on the page. The page then contains some of your data.",
    )
    parser.add_argument(
        "--by",
        metavar="COLUMN",
        help="for a single run, show the figures for each value of this column",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="where to write the files (default: report/ in the given folder, or report-merged/ "
        "in the first of several)",
    )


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
    info(f"The tables and figures are in {report.folder}. To see them on one page, open {page}")


def _items(lists: list[str]) -> list[str]:
    return [item.strip() for text in lists for item in text.split(",")]


def _method_and_name(pair: str) -> tuple[str, str]:
    """Split at the = that follows a row's label, whose own settings each have one too.

    >>> _method_and_name("mcs optimizer.lr=0.1=MCS (lr=0.1)")
    ('mcs optimizer.lr=0.1', 'MCS (lr=0.1)')
    """
    match = re.fullmatch(r"([^= ]*(?: \(\w+\))?(?: [\w.]+=[^=]*?)*|[^=]*)=(.*)", pair, re.DOTALL)
    assert match
    return match[1], match[2]
