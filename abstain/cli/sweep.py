"""train every combination of some settings, or search for the best; repeat it to resume"""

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
The grid, and the settings that all trials share:
  KEY=VALUES    values of any config key, as in method=mcs,acs seed=0..9 cost=0.1..0.4:0.1
  KEY=RANGE     a range for --search, as in optimizer.lr=log:1e-4..1e-1 method.gamma=0..5
  --KEY VALUE   one value for all trials, as in --trainer.max_epochs 20

With --executor slurm:
  --slurm.partition NAME       as for sbatch; likewise --slurm.account and --slurm.memory_gb
  --slurm.gpus N               GPUs for each job (default: 0)
  --slurm.cpus N               cores for each job (default: 4)
  --slurm.minutes N            a job's time limit, at which it is requeued up to 20 times
                               (default: 240)
  --slurm.parallel N           how many jobs of an array may run at once (default: 256)
  --slurm.options.NAME VALUE   any other option of sbatch, as in --slurm.options.qos long
  --slurm.wait false           return as soon as the jobs are submitted
Variables such as SBATCH_ACCOUNT and SBATCH_PARTITION apply unless a flag overrides them.
"""


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = _GRID
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="NAME|FILE",
        help="a config, several configs separated by commas, or a sweep file such as "
        f"{', '.join(shipped_sweeps())}. Without it, the sweep in --sweep_dir resumes, and imports "
        "the modules that its trials name.",
    )
    parser.add_argument(
        "--sweep_dir",
        type=Path,
        metavar="DIR",
        help="the sweep's folder (default: runs/sweep-CONFIG, or runs/search-CONFIG for a search)",
    )
    parser.add_argument(
        "--extend",
        type=Path,
        metavar="SWEEP",
        help="train a finished sweep further, up to a higher --trainer.max_epochs, in a new folder",
    )
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="list the trials and what would be done with each, without training",
    )
    parser.add_argument(
        "--rerun",
        action="append",
        default=[],
        metavar="KEY=VALUES",
        help="move the matching trials to set_aside/ and train them again, as in --rerun "
        "method=acs. Repeat the flag to narrow the choice further.",
    )
    parser.add_argument(
        "--accept_edit",
        action="append",
        default=[],
        metavar="MODULE",
        help="keep the trained trials although you have edited this module. Use it only if the "
        "edit cannot change their results. sweep.json and each run's edits.json record it.",
    )
    parser.add_argument(
        "--executor",
        choices=["local", "slurm"],
        default="local",
        help="train on this machine (the default), or submit the trials to Slurm",
    )
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="how many jobs run at once. By default there is one for each GPU, or up to four if "
        "every backbone is an mlp or a tablenet. Without a GPU, there is one for each core.",
    )
    add_switch(
        parser, "--stack", "train similar small trials together as one model, which is faster"
    )

    search = parser.add_argument_group("to tune each method's settings on validation rows")
    search.add_argument(
        "--search",
        type=int,
        metavar="N",
        help="try N settings for each method, of which the first is its defaults",
    )
    search.add_argument(
        "--sampler",
        metavar="|".join(SAMPLERS),
        help="how the settings are drawn. quasi_random (the default, a scrambled Sobol sequence) "
        "and random give every seed the same settings. tpe starts with 10 quasi-random settings, "
        "and then proposes 5 at a time from the scores so far.",
    )
    search.add_argument(
        "--search_metric",
        metavar="NAME",
        help="the validation metric that chooses the setting: abstention_loss (the default), or "
        "another column of a report, such as aurc, nll or coverage@5. auroc and ece do not reward "
        "accuracy, so a poor classifier can win by them. Within a trial, the loss still chooses "
        "the epoch.",
    )
    search.add_argument(
        "--search_seeds",
        type=int,
        metavar="N",
        help="search on the first N seeds only, and then train the setting with the best mean on "
        "all seeds",
    )
    search.add_argument(
        "--builtin_ranges",
        choices=["true", "false"],
        type=str.lower,
        help="with false, search only the ranges that you give. By default the learning rate and "
        "the main arguments of a built-in method are searched too.",
    )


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
        raise InputError("name a --config, or give --sweep_dir alone to resume that sweep.")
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
