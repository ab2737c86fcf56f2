"""`make bench`: fairtab at each precision against other engines, in one run with cold caches.

A shared machine's speed drifts more than the engines differ. So every engine of a model stays loaded in a
process of its own, and they take turns on the same rows. A rival keeps the best of its settings.
"""

import argparse
import os
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmarks.measuring import waiting
from scipy.stats import spearmanr

from fairtab.models.layers import _HAS_BFLOAT16

SCORING = ("zero-shot", "4 examples")
REFERENCE = "fairtab, float32"


class Engine(NamedTuple):
    contender: str  # A class in contenders.py or engines.py
    precision: str
    settings: tuple[int, ...] = (0,)  # Those to try. Each class says what they mean.
    jobs: tuple[str, ...] = SCORING


# 8bit loads first. Pages of the checkpoint that another process has mapped would count as its memory too.
OURS = {
    f"fairtab, {precision}": Engine("Fairtab", precision, jobs=(*SCORING, "writing", "training"))
    for precision in ("8bit", "float32", "bfloat16")
    if precision != "bfloat16" or _HAS_BFLOAT16
}
RIVALS = {
    "smollm3-3b": {  # CTranslate2 has no converter for this architecture.
        "llama.cpp, Q8_0": Engine("LlamaCpp", "Q8_0", (1, 0), (*SCORING, "writing")),
    },
    "flan-t5-large": {
        "llama.cpp, Q8_0": Engine("LlamaCpp", "Q8_0", (1, 0)),
        "CTranslate2, float32": Engine("CTranslate2", "float32", (16, -4)),
        "CTranslate2, int8": Engine("CTranslate2", "int8", (16, -4)),
    },
}
SIZES = {  # Rows in a round, or for writing tokens
    "smollm3-3b": {"zero-shot": 24, "4 examples": 6, "writing": 24, "training": 4},
    "flan-t5-large": {"zero-shot": 48, "4 examples": 12, "training": 16},
}


def summarize(own, reference):
    """`own` and `reference` have a row for each round."""
    leads = reference["seconds"] / own["seconds"]
    row = {
        "a second": f"{own['size'].sum() / own['seconds'].sum():.3g}",
        "over float32": f"{reference['seconds'].sum() / own['seconds'].sum():.2f}",
        "range": f"{leads.min():.2f} to {leads.max():.2f}",
        "peak GB so far": f"{own['peak MB'].max() * 2**20 / 1e9:.1f}",
    }
    if own["scores"].notna().all():
        scores = [np.concatenate(each["scores"]) for each in (own, reference)]
        row["rank correlation"] = f"{spearmanr(*scores).statistic:.3f}"
    return row


def race(model, dataset, n_rounds, rivals_python):
    with ExitStack() as running:
        engines = OURS | RIVALS[model]
        ask = {}
        best = {}
        for name, engine in engines.items():
            arguments = (model, dataset, engine.contender, engine.precision)
            ask[name] = running.enter_context(
                waiting("benchmarks.contenders", *arguments, python=rivals_python)
            )
            loaded = ask[name]("loading", 0, 1, engine.settings[0])
            print(f"{model}, {name}: loaded in {loaded['seconds']:.0f} seconds", flush=True)
            best[name] = engine.settings[0]
            if len(engine.settings) > 1:
                trial = ("zero-shot", 100, SIZES[model]["zero-shot"] // 6)
                seconds = {setting: ask[name](*trial, setting)["seconds"] for setting in engine.settings}
                best[name] = min(seconds, key=seconds.get)
        for job, size in SIZES[model].items():
            rounds = {name: [] for name, engine in engines.items() if job in engine.jobs}
            for n in range(n_rounds):
                for name in list(rounds)[:: -1 if n % 2 else 1]:
                    rounds[name].append(ask[name](job, n * size, size, best[name]))
            reference = pd.DataFrame(rounds[REFERENCE])
            table = pd.DataFrame(
                {name: summarize(pd.DataFrame(own), reference) for name, own in rounds.items()}
            )
            unit = "tokens" if job == "writing" else f"rows of {dataset}"
            print(f"\n{model}, {job}: {n_rounds} rounds of {size} {unit}")
            print(table.T.to_markdown(disable_numparse=True), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rivals", required=True, help="an environment with CTranslate2 and llama-cpp-python"
    )
    parser.add_argument("--models", nargs="+", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--dataset", default="german", help="fairtab was tuned on adult")
    parser.add_argument("--rounds", type=int, default=2, choices=range(1, 5))
    args = parser.parse_args()
    os.environ["FAIRTAB_RIVALS"] = args.rivals
    for model in args.models:
        race(model, args.dataset, args.rounds, f"{args.rivals}/bin/python")


if __name__ == "__main__":
    main()
