"""write a run's model and decision rule as ONNX"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_run, refuse_others
from abstain.runs import layout
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="a new file; by default one in RUN/export/"
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("export", rest)
    if arguments.output and arguments.output.exists():
        raise InputError(f"{arguments.output} exists. Move it, or give another --output.")

    from abstain.deploy.export import to_onnx
    from abstain.deploy.trained import open_model
    from abstain.runs.reader import Run

    prepare_process()
    model = open_model(Run(arguments.run), arguments.certified, arguments.trust)
    name = f"certified{model.certificate['number']}" if model.certificate else "model"
    path, content = (
        arguments.output or arguments.run / layout.EXPORT.format(name=name),
        to_onnx(model),
    )
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --output.") from None
    info(f"Rule: {model.rule}")
    print(path)
