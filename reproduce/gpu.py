"""On a GPU, within a time limit: its tests, our recipes, benchmarks and the paper's protocol."""

import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

# It may run in a Python that abstain was never installed into.
_NEEDED = (
    "charset_normalizer docstring_parser filelock jinja2 joblib jsonargparse lazy_loader lightning "
    "matplotlib pandas platformdirs psutil pyarrow pydantic pytest safetensors scipy sklearn "
    "tabulate torch torchvision"
)


def main(arguments: Namespace) -> int:
    deadline = arguments.minutes and time.monotonic() + 60 * arguments.minutes
    if missing := [name for name in _NEEDED.split() if not find_spec(name)]:
        print(
            f"{sys.executable} lacks {', '.join(missing)}. Install them, or add a folder that "
            "holds them to PYTHONPATH.",
            file=sys.stderr,
        )
        return 2
    from abstain.runtime.process import exit_status
    from reproduce.gpu_plan import work

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return exit_status(lambda: work(arguments.folder, arguments.out, deadline, arguments.small))


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs and the journal go")
    parser.add_argument("--out", type=Path, required=True, help="for the few files of results")
    parser.add_argument("--minutes", type=float, default=0, help="0, the default, is no limit")
    parser.add_argument(
        "--small", action="store_true", help="rehearse at a tiny size, on any device"
    )
    sys.exit(main(parser.parse_args()))
