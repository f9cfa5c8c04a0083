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

_METHOD_LINES = textwrap.wrap(", ".join([*METHOD.builtin, "or my_file.MyLoss"]), 70)
_METHODS = ("\n" + 29 * " ").join(_METHOD_LINES)
_KEYS = f"""\
Every key of the config is also a flag. --print_config shows them all. The common ones are:
  --method NAME|CLASS_PATH   {_METHODS}
  --cost C                   the price of an abstention, where a wrong answer costs 1
  --costs FILE               instead of --cost, a file of prices for reviews and for each mistake
  --seed S                   the seed of the split, the initial weights and the order of batches
  --method.*                 such as --method.phi logistic, or --method.floor 1
  --model.*                  such as --model.backbone.depth 20
  --data.*                   such as --data.batch_size 256
  --data.seed S              a separate seed for the split
  --data.label_noise P       replace this share of the training labels by wrong ones
  --data.held_out A,B        leave these classes out, for `abstain test --shift held_out`
  --expert.column NAME       defer to an expert, whose answers are in this column; --cost is the fee
  --expert.classes A,B       defer to a simulated expert who knows these classes
  --optimizer.*              such as --optimizer.lr 0.001; likewise --lr_scheduler.*
  --trainer.*                Lightning's options, such as --trainer.devices 4
  --trainer.max_epochs N     the number of epochs
  --trainer.weight_averaging S   average the weights over this last share of the epochs
  --mend.enabled false       use the paper's exact objective, without the term against collapse
  --wandb.enabled false      do not log to W&B; see also --wandb.project and --wandb.entity

To continue from a finished run:
  --init_from RUN            start from its weights; add --freeze predictor to train only a rejector
  --extend RUN               train it up to a higher --trainer.max_epochs; this needs no --config

For your own data:
  --config plain --data my_file.MyData --cost C
      a LightningDataModule or a Dataset
  --config table --data.path FILE --data.target COLUMN --cost C
      a table, which may have columns of text
      --data.drop A,B            leave out these columns
      --data.group_column NAME   keep the rows of each group on one side of every split
      --data.time_column NAME    test on the latest rows
      --data.test_path FILE      test on this file; or give --data.test_size 0 to train on all rows
  --config text              as --config table, with a pretrained encoder for the text
  --config scorecard         as --config table, with a linear model that a person can read
  --config scores --data.path FILE --data.target COLUMN --data.scores PREFIX --cost C
      another model's probabilities; or give --data.answer COLUMN --data.confidence COLUMN
      --data.unlabelled FILE     more of its scores, from which `certify` picks thresholds to test
  --config answers --data.path FILE --data.correct COLUMN --data.signals A,B --cost C
      a language model's answers; or give --data.answer COLUMN --data.target COLUMN
      --data.models FILE         choose a chain out of several models, each with its price
  --config images --data.path FOLDER --cost C
      a folder with a subfolder of images for each class
      --finetune true            train the pretrained network too; also for --config text
  --pu.positive CLASS --pu.prior P
      only this class is labelled, and a share P of all rows truly belongs to it
"""


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = _KEYS
    parser.formatter_class = RawDescriptionHelpFormatter
    names = ", ".join(shipped_names())
    parser.add_argument("--config", metavar="NAME|FILE", help=f"a YAML file, or one of {names}")
    parser.add_argument(
        "--run_dir",
        type=Path,
        metavar="DIR",
        help="the folder to save the run in (default: one in runs/, named after the config)",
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
        info(f"For the full report: abstain report {folder}")
        info(f"To use the {review.subject}: abstain predict {folder} INPUT")
