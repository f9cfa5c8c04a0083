"""train a classifier that may abstain, or resume its run"""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from abstain.cli.flags import parse_flags
from abstain.specs.slots import METHOD
from abstain.training.config.layers import shipped_names
from abstain.training.process import prepare_process

_KEYS = f"""\
Any key of the config is a flag too, and --print_config shows them:
  --method NAME|CLASS_PATH   {", ".join(METHOD.builtin)}, or my_file.MyLoss
  --cost C                   what an abstention costs, where a wrong answer costs 1
  --seed S                   decides the split, the first weights and the order of batches
  --method.*                 such as --method.phi logistic
  --model.*                  such as --model.backbone.depth 20
  --data.*                   such as --data.batch_size 256
  --optimizer.*              such as --optimizer.lr 0.001; likewise --lr_scheduler.*
  --trainer.*                Lightning's, such as --trainer.devices 4 --trainer.max_epochs 20
  --mend.enabled false       the paper's exact objective, with no guard against collapse
  --wandb.enabled false      no W&B; else see --wandb.project and --wandb.entity
"""


def describe(parser: ArgumentParser) -> None:
    parser.description, parser.epilog = __doc__, _KEYS
    parser.formatter_class = RawDescriptionHelpFormatter
    names = ", ".join(shipped_names())
    parser.add_argument(
        "--config", required=True, metavar="NAME|FILE", help=f"a YAML file, or one of {names}"
    )
    parser.add_argument(
        "--run_dir", type=Path, metavar="DIR", help="by default in runs/, named after the config"
    )
    parser.add_argument(
        "--print_config", action="store_true", help="print the resolved config, and do not train"
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    flags = parse_flags(rest)

    from abstain.reports.closing import closing_table
    from abstain.runs.writer import dump_config
    from abstain.training.config.identity import default_folder
    from abstain.training.config.resolve import resolve
    from abstain.training.fit import fit

    prepare_process()
    config = resolve(arguments.config, flags)
    if arguments.print_config:
        print(dump_config(config), end="")
    elif result := fit(config, arguments.run_dir or default_folder(arguments.config, config)):
        print(closing_table(result))
