"""Write the docs' GPU figures from the files that `make gpu` left in a folder."""

import json
import sys
from pathlib import Path

from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.runtime.process import exit_status
from benchmarks.cases import on_gpu, table
from benchmarks.measuring import Cost
from reproduce.claims import claims_table
from reproduce.gpu_plan import SUMMARY
from reproduce.pages import KEPT, RESULTS, read_records, with_tables
from reproduce.recipes import recipe_records, recipes_table
from reproduce.table1 import table1_markdown


def tables(out: Path) -> dict[str, str]:
    """Under their names in the docs. One for which nothing has finished is left out."""
    summary = json.loads((out / SUMMARY).read_bytes())
    steps, made = summary["steps"], {}
    figures = {name: step["figures"] for name, step in steps.items() if step["status"] == "done"}

    timed = [
        (case, [Cost(**pair["costs"][0])], [Cost(**pair["costs"][1])])
        for name, case in on_gpu(summary["small"]).items()
        if (pair := figures.get(f"benchmark {name}"))
    ]
    if timed:
        made["gpu"] = f"{summary['hardware']}; 1 round.\n\n{table(timed, ['abstain', 'Baseline'])}"

    parts = (
        [f"{summary['hardware']}. Its tests: {figures['tests']['tests']}."]
        if "tests" in figures
        else []
    )
    if fits := recipe_records(steps):
        parts.append(recipes_table(fits))
    if (out / "table1.csv").is_file():
        parts.append(table1_markdown(read_records((out / "table1.csv").read_text("utf-8"))))
        if comparisons := read_records((out / "table1-comparisons.csv").read_text("utf-8")):
            parts.append(claims_table(comparisons))
        drawn = sorted(path.stem for path in out.glob("figure?.png"))
        parts.append(", ".join(f"[Figure {name[-1]}](results/gpu/{name}.png)" for name in drawn))
    return made | ({"gpu_results": "\n\n".join(parts)} if parts else {})


def main(out: Path) -> None:
    if not (out / SUMMARY).is_file():
        raise InputError(f"{out} lacks {SUMMARY}. Give the OUT of `make gpu`.")
    if json.loads((out / SUMMARY).read_bytes())["small"]:
        raise InputError(f"{out} is from a rehearsal, whose figures say nothing.")
    made = tables(out)
    (KEPT / "gpu").mkdir(exist_ok=True)
    for path in (out / SUMMARY, *out.glob("table1*.csv"), *out.glob("figure?.png")):
        write_atomically(KEPT / "gpu" / path.name, path.read_bytes())
    for page in (RESULTS, RESULTS.with_name("performance.md")):
        page.write_text(with_tables(page, made), encoding="utf-8")
    print("The GPU tables are written. Now revise what the docs call untested on a GPU.")


if __name__ == "__main__":
    sys.exit(exit_status(lambda: main(Path(sys.argv[1]))))
