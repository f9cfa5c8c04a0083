"""train a grid of trials or search for settings, or resume either"""

import shlex
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from abstain.cli.flags import add_switch, parse_flags
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process
from abstain.sweeps.executors.forkserver import process_class
from abstain.sweeps.grid import parse_axes, parse_values, read_grid, shipped_sweeps
from abstain.sweeps.search.options import SAMPLERS, search_options

_GRID = """\
After these come the grid and the settings that all trials share:
  KEY=VALUES        any key of a config, such as method=mcs,acs seed=0..9 cost=0.1..0.4:0.1
  KEY=RANGE         with --search, such as optimizer.lr=log:1e-4..1e-1 method.gamma=0..5
  --KEY VALUE       as for `abstain fit`, such as --trainer.max_epochs 20
  --slurm.*         partition, account, gpus, cpus, memory_gb, minutes, parallel, options, wait
"""


def describe(parser: ArgumentParser) -> None:
    parser.description, parser.epilog = __doc__, _GRID
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="NAME|FILE",
        help=f"a config, several with commas, or a sweep file such as {', '.join(shipped_sweeps())}"
        "; without it, all trials that --sweep_dir holds",
    )
    parser.add_argument(
        "--sweep_dir", type=Path, metavar="DIR", help="by default in runs/, named after the config"
    )
    parser.add_argument(
        "--extend",
        type=Path,
        metavar="SWEEP",
        help="take a finished sweep to a higher --trainer.max_epochs, in a new folder",
    )
    parser.add_argument("--dry_run", action="store_true", help="list the trials, and train none")
    parser.add_argument(
        "--rerun",
        action="append",
        default=[],
        metavar="KEY=VALUES",
        help="set these trials aside and repeat them; several narrow the choice",
    )
    parser.add_argument(
        "--accept_edit",
        action="append",
        default=[],
        metavar="MODULE",
        help="keep the trained trials after an edit of this module that cannot change them",
    )
    parser.add_argument("--executor", choices=["local", "slurm"], default="local")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="trials at once; by default one a GPU, or a core"
    )
    add_switch(parser, "--stack", "train small trials of one architecture together")

    search = parser.add_argument_group("to choose each method's settings on validation rows")
    search.add_argument(
        "--search", type=int, metavar="N", help="settings for each method, with its defaults"
    )
    search.add_argument("--sampler", metavar="NAME", help=_one_of(SAMPLERS))
    search.add_argument(
        "--search_metric",
        metavar="NAME",
        help="abstention_loss (the default), or a report's column such as aurc, nll or coverage@5",
    )
    search.add_argument(
        "--search_seeds",
        type=int,
        metavar="N",
        help="search on the first N seeds only, and run the winner on all",
    )
    search.add_argument(
        "--builtin_ranges",
        choices=["true", "false"],
        type=str.lower,
        help="whether to search the learning rate and a built-in method's arguments unasked",
    )


def _one_of(names: tuple[str, ...]) -> str:
    return f"{names[0]} (the default), {', '.join(names[1:])}"


def run(arguments: Namespace, rest: list[str]) -> None:
    words: list[str] = []
    flags = parse_flags(rest, words)
    builtin_ranges = None
    if arguments.builtin_ranges is not None:
        builtin_ranges = arguments.builtin_ranges == "true"
    search = search_options(
        arguments.search,
        arguments.sampler,
        arguments.search_metric,
        arguments.search_seeds,
        builtin_ranges,
    )
    axes = parse_axes(words, searching=bool(search))
    rerun = parse_axes(arguments.rerun)
    names = [name for given in arguments.config for name in _listed(given)] + axes.pop("config", [])

    if arguments.executor == "local" and not arguments.dry_run:
        process_class()  # starts the process that trials fork from, to import alongside this one
    from abstain.api.sweep import plan_sweep, run_sweep, take_slurm_settings
    from abstain.runs.sweep_folder import RESULTS

    prepare_process()
    slurm = take_slurm_settings(flags, arguments.executor, arguments.workers)
    if arguments.extend and (names or axes):
        raise InputError(
            "--extend goes on with a sweep's own trials. Leave out --config and KEY=…."
        )
    if not (names or arguments.extend) and (axes or flags or search or not arguments.sweep_dir):
        raise InputError("name a --config, or give --sweep_dir alone to go on with all its trials.")
    points, slurm_from_files = read_grid(names, axes, flags, searching=bool(search))
    name = names[0] if names else ""
    stack = arguments.stack == "true"
    sweep = plan_sweep(name, points, flags, arguments.extend, arguments.sweep_dir, search)
    sweep.choose(rerun, stack, arguments.accept_edit)
    if arguments.dry_run:
        print(sweep.listing())
        return
    run_sweep(sweep, arguments.executor, arguments.workers, slurm_from_files | slurm)
    info(f"For tables and figures: abstain report {shlex.quote(str(sweep.folder.path))}")
    print(sweep.folder.path / RESULTS)
    sweep.require_success()


def _listed(given: str) -> list[str]:
    return [given] if Path(given).is_file() else parse_values("--config", given)
