"""train a classifier that may abstain, or resume its run"""

import shlex
import sys
import textwrap
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from abstain.cli.flags import parse_flags
from abstain.config.layers import shipped_names
from abstain.config.slots import METHOD
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank, prepare_process

_METHODS = textwrap.fill(", ".join([*METHOD.builtin, "or my_file.MyLoss"]), 70).replace(
    "\n", "\n" + 29 * " "
)
_KEYS = f"""\
Any key of the config is a flag too, and --print_config shows them:
  --method NAME|CLASS_PATH   {_METHODS}
  --cost C                   what an abstention costs, where a wrong answer costs 1
  --costs FILE               in its place, a price for the review and for each mistake
  --seed S                   decides the split, the first weights and the order of batches
  --method.*                 such as --method.phi logistic, or --method.floor 1
  --model.*                  such as --model.backbone.depth 20
  --data.*                   such as --data.batch_size 256
  --data.seed S              decides the split alone; --data.label_noise P changes training labels
  --data.held_out A,B        keep these classes from training, for `abstain test --shift held_out`
  --expert.column NAME       defer to a fallible expert, for the fee --cost; or --expert.classes
  --optimizer.*              such as --optimizer.lr 0.001; likewise --lr_scheduler.*
  --trainer.*                Lightning's, such as --trainer.devices 4 --trainer.max_epochs 20
  --trainer.weight_averaging S   keep the mean weights of that last share of the epochs
  --mend.enabled false       the paper's exact objective, with no guard against collapse
  --wandb.enabled false      no W&B; else see --wandb.project and --wandb.entity

To go on from a finished run:
  --init_from RUN            start from its weights; with --freeze predictor, train a rejector alone
  --extend RUN               take it to a higher --trainer.max_epochs; this needs no --config

For your own data:
  --config plain --data my_file.MyData --cost C    a LightningDataModule or a Dataset
  --config table --data.path FILE --data.target COLUMN --cost C
      --data.drop A,B            leave out these columns
      --data.group_column NAME   keep each group on one side of every split
      --data.time_column NAME    test on the latest rows
      --data.test_path FILE      test on this file; or --data.test_size 0 to train on all rows
  --config scorecard         the same flags, for a linear model whose coefficients `report` prints
  --config scores --data.path FILE --data.target COLUMN --data.scores PREFIX --cost C
      another model's probabilities; or --data.answer COLUMN --data.confidence COLUMN
      --data.unlabelled FILE     more of its scores, on which `certify` places its thresholds
  --config answers --data.path FILE --data.correct COLUMN --data.signals A,B --cost C
      a language model's answers; or --data.answer COLUMN --data.target COLUMN
      --data.models FILE         choose a chain out of several models, each with its price
  --config images --data.path FOLDER --cost C
      --finetune true            train the pretrained network too; also for --config text
  --pu.positive CLASS --pu.prior P   only that class is labelled, and is a share P of all rows
"""


def describe(parser: ArgumentParser) -> None:
    parser.description, parser.epilog = __doc__, _KEYS
    parser.formatter_class = RawDescriptionHelpFormatter
    names = ", ".join(shipped_names())
    parser.add_argument("--config", metavar="NAME|FILE", help=f"a YAML file, or one of {names}")
    parser.add_argument(
        "--run_dir", type=Path, metavar="DIR", help="by default in runs/, named after the config"
    )
    parser.add_argument(
        "--print_config", action="store_true", help="print the resolved config, and do not train"
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    flags = parse_flags(rest)
    if not (arguments.config or flags.get("extend")):
        raise InputError(
            "the following arguments are required: --config. See `abstain fit --help`."
        )

    from abstain.api.fit import carry_out, plan_run
    from abstain.config.identity import data_path
    from abstain.reports.answers import answer_tables
    from abstain.reports.run import closing_table, review_of
    from abstain.runs.run import Run
    from abstain.runs.writer import dump_config

    prepare_process()
    with plan_run(arguments.config, flags, arguments.run_dir) as planned:
        if arguments.print_config:  # as bytes, since a config is UTF-8 on any system
            sys.stdout.buffer.write(dump_config(planned.config).encode())
            return
        carry_out(planned)
    if not is_main_rank():
        return
    finished = Run(planned.folder)
    print(closing_table(finished.result()))
    if data_path(planned.config):
        review = review_of(finished)
        print(f"\n{review.summary().text()}", flush=True)
        for tables in answer_tables(finished.result()).values():
            print("".join(f"\n{table.text()}\n" for table in tables), end="", flush=True)
        for warning in review.warnings():
            warn(warning)
        folder = shlex.quote(str(planned.folder))
        info(f"For each class and other costs: abstain report {folder}")
        info(f"To use the model: abstain predict {folder} INPUT")
