"""Time one of the GPU's cases once, and print both sides' costs as JSON."""

import json
from argparse import ArgumentParser
from dataclasses import asdict

from benchmarks.cases import on_gpu

if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.pair", description=__doc__)
    parser.add_argument("case", choices=on_gpu(small=False))
    parser.add_argument("--small", action="store_true", help="only check that it works")
    arguments = parser.parse_args()
    case = on_gpu(arguments.small)[arguments.case]
    costs = [asdict(side.measure(gpu=True)) for side in (case.first, case.second)]
    print(json.dumps({"costs": costs}))
