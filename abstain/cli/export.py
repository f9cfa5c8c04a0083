"""write a run's model and decision rule to one ONNX file"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_run, refuse_others
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser)
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="the file to write, which must not exist yet; by default RUN/export/model.onnx, or "
        "RUN/export/certifiedN.onnx for certificate N",
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("export", rest)

    from abstain.api.load import export

    prepare_process()
    path = export(
        arguments.run, arguments.output, certified=arguments.certified, trust=arguments.trust
    )
    print(path)
