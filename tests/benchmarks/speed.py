"""`make bench`: our scorer and soft-prompt step against other engines, in one run with cold caches.

A shared machine's speed drifts more than the engines differ. So each rival first tries its settings,
and its best then takes turns with fairtab. One rival is loaded at a time, so that a 3B model fits.
"""

import argparse
import os
import shutil
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmarks.measuring import waiting


class Rival(NamedTuple):
    contender: str  # A function in contenders.py or engines.py
    sizes: list[int]  # The batch sizes to try
    rows: int | None = None  # Fewer than ours, for a slow rival that shares nothing between rows


class Race(NamedTuple):
    model: str
    workload: str
    rows: int
    rivals: dict[str, Rival]
    ours: str = "ours"
    rounds: int = 3


PLAIN = "transformers"
plain = partial(Rival, "transformers_in_batches")
LLAMA_CPP = Rival("llama_cpp", [512])  # With flash attention, which is far faster here
RACES = [
    Race("flan-t5-large", "zero-shot", 32, {
        PLAIN: plain([8], 8),
        "CTranslate2": Rival("ctranslate2", [16, -8]),
    }),
    Race("smollm2-135m", "zero-shot", 16, {
        PLAIN: plain([1], 4),
        "lm-evaluation-harness": Rival("harness", [2], 2),
        "CTranslate2": Rival("ctranslate2", [-1]),
    }),
    Race("smollm2-135m", "zero-shot", 4, {"peft": Rival("peft_step", [8])}, "our_step"),
    Race("smollm3-3b", "zero-shot", 16, {
        PLAIN: plain([1], 1),
        "llama.cpp": LLAMA_CPP._replace(rows=3),
    }, rounds=2),
    Race("smollm3-3b", "4 examples", 2, {
        PLAIN: plain([1], 1),
        "llama.cpp": LLAMA_CPP._replace(rows=1),
    }, rounds=2),
]  # fmt: skip


def run_race(race, rivals_python):
    """A row for each rival. In a round all rivals and fairtab start from the same prompt."""
    with waiting("benchmarks.contenders", race.model, race.ours) as ours:
        for label, rival in race.rivals.items():
            rows = rival.rows or race.rows
            with waiting(
                "benchmarks.contenders", race.model, rival.contender, python=rivals_python
            ) as theirs:
                size = rival.sizes[0]
                if len(rival.sizes) > 1:
                    size = max(
                        rival.sizes, key=lambda size: theirs(race.workload, 100, rows // 2, size)["speed"]
                    )
                rounds = [
                    (
                        ours(race.workload, n * race.rows, race.rows, 0),
                        theirs(race.workload, n * race.rows, rows, size),
                    )
                    for n in range(race.rounds)
                ]
            yield {"rival": label} | summarize(*map(pd.DataFrame, zip(*rounds, strict=True)), label == PLAIN)


def summarize(ours, theirs, is_reference):
    leads = ours["speed"] / theirs["speed"]
    row = {
        "its rows a second": f"{theirs['speed'].median():.3g}",
        "ours": f"{ours['speed'].median():.3g}",
        "our lead": f"{leads.median():.2f} ({leads.min():.2f} to {leads.max():.2f})",
        "its MB": round(theirs["peak MB"].max()),
        "our MB": round(ours["peak MB"].max()),
    }
    if theirs["scores"].notna().all():
        pairs = zip(ours["scores"], theirs["scores"], strict=True)
        error = max(np.abs(np.subtract(own[: len(other)], other)).max() for own, other in pairs)
        if is_reference and error > 1e-3:
            sys.exit(f"fairtab's scores are {error} from plain float32.")
        row["scores differ by"] = f"{error:.0e}"
    return row


def main():
    models = list(dict.fromkeys(race.model for race in RACES))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rivals", required=True, help="an environment with CTranslate2 and the harness")
    parser.add_argument("--models", nargs="+", default=models, choices=models)
    args = parser.parse_args()
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on the path. conda-forge has it as llama.cpp.")
    os.environ["FAIRTAB_RIVALS"] = args.rivals
    for race in RACES:
        if race.model in args.models:
            table = pd.DataFrame(run_race(race, f"{args.rivals}/bin/python")).fillna("")
            title = f"{race.model}, {race.workload if race.ours == 'ours' else 'a soft-prompt step'}"
            print(f"\n{title}\n{table.to_markdown(index=False, disable_numparse=True)}", flush=True)


if __name__ == "__main__":
    main()
