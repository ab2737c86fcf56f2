"""`make bench`: our scorer and soft-prompt step against other engines, in one run with cold caches."""

import argparse
import os
import shutil
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import torch

from benchmarks.measuring import waiting
from fairtab.models.loading import matmul_speed

# Each contender has a few batch sizes to try. The best settings of the two fastest then take turns with
# fairtab on new rows, because a shared machine's speed drifts more than the engines differ.
PLAIN, OURS, ROUNDS = "transformers", "fairtab", 5
T5 = {PLAIN: ("transformers_in_batches", [8]), "CTranslate2": ("ctranslate2", [16, -4, -8])}
CAUSAL = {
    PLAIN: ("transformers_in_batches", [1, 4]),
    "lm-evaluation-harness": ("harness", [2]),
    "CTranslate2": ("ctranslate2", [1, -1]),
    "llama.cpp": ("llama_cpp", [512]),  # With flash attention, which is far faster here
}
PLANS = {  # The workload, its rows in a trial and in a round, the rivals, and our own contender
    "flan-t5-large": [("zero-shot", 16, 32, T5, "ours")],
    "smollm2-135m": [
        ("zero-shot", 8, 32, CAUSAL, "ours"),
        ("10 examples", 2, 4, CAUSAL, "ours"),
        ("a soft-prompt step", 2, 4, {"peft": ("peft_step", [8])}, "our_step"),
    ],
}


def measured(start, workload, trial, rows, rivals, ours):
    """A row for each contender, and fairtab's lead over the fastest other in each round."""
    prompts, found = workload if ours == "ours" else "zero-shot", {}
    for label, (name, sizes) in (rivals | {OURS: (ours, [0])}).items():
        print(f"Trying {label}, {workload}", file=sys.stderr)
        tried = [start(name)(prompts, 0, trial, size) | {"batch": size, "name": name} for size in sizes]
        found[label] = max(tried, key=lambda result: result["rows a second"])
    finalists = [*sorted(rivals, key=lambda label: -found[label]["rows a second"])[:2], OURS]
    rounds = []
    for n in range(ROUNDS):
        rounds.append({})
        for label in finalists[:: -1 if n % 2 else 1]:
            best = found[label]
            result = start(best["name"])(prompts, trial + n * rows, rows, best["batch"])
            rounds[-1][label], best["peak MB"] = result["rows a second"], result["peak MB"]
    table, speeds = pd.DataFrame(found).T.drop(columns="name"), pd.DataFrame(rounds)
    table.loc[finalists, "rows a second"] = speeds.median()
    return table, speeds[OURS] / speeds[speeds.drop(columns=OURS).median().idxmax()]


def show(title, table, leads):
    scores = table.pop("scores").dropna()
    if PLAIN in scores:
        errors = scores.map(lambda own: np.abs(np.subtract(own, scores[PLAIN])).max())
        table["score error"] = errors.map("{:.0e}".format)
        if errors[OURS] > 1e-3:
            sys.exit(f"fairtab's scores are {errors[OURS]} from plain float32.")
    shown = table.infer_objects().round({"rows a second": 2, "peak MB": 0}).fillna("")
    print(f"\n{title}\n{shown.to_markdown()}")
    spread = f"{leads.min():.2f} to {leads.max():.2f} over {ROUNDS} rounds"
    print(f"fairtab is {leads.median():.2f} times the fastest other ({spread}).", flush=True)


def compare(alias, rivals_python):
    with ExitStack() as processes:
        started = {}

        def start(name):
            if name not in started:
                python = sys.executable if name.startswith("our") else rivals_python
                started[name] = processes.enter_context(
                    waiting("benchmarks.contenders", alias, name, python=python)
                )
            return started[name]

        for plan in PLANS[alias]:
            show(f"{alias}, {plan[0]}", *measured(start, *plan))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rivals", required=True, help="an environment with CTranslate2 and the harness")
    parser.add_argument("--models", nargs="+", default=list(PLANS), choices=PLANS)
    args = parser.parse_args()
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on the path. conda-forge has it as llama.cpp.")
    os.environ["FAIRTAB_RIVALS"] = args.rivals
    peak = matmul_speed("cpu", "float32") / 1e9
    print(f"{torch.get_num_threads()} threads; matrix-multiply peak {peak:.0f} GFLOP/s in fp32.")
    for alias in args.models:
        compare(alias, f"{args.rivals}/bin/python")


if __name__ == "__main__":
    main()
