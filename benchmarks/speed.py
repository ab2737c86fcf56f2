"""`make bench`: our scorer and soft-prompt step against other engines, in one run with cold caches."""

import argparse
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import torch

from benchmarks.measuring import apart
from fairtab.models.loading import matmul_speed

# A job is (workload, rows, batch). Each rival runs at a few settings, and its best is shown.
ZERO, TEN, PLAIN = "zero-shot", "10 examples", "transformers"
PLANS = {
    "flan-t5-large": [
        (PLAIN, "transformers_in_batches", [(ZERO, 16, 8)]),
        ("CTranslate2", "ctranslate2", [(ZERO, 32, 8), (ZERO, 32, 16), (ZERO, 32, -4), (ZERO, 32, -8)]),
        ("fairtab", "ours", [(ZERO, 64, 0)]),
    ],
    "smollm2-135m": [
        (PLAIN, "transformers_in_batches", [(ZERO, 8, 1), (ZERO, 8, 4), (TEN, 2, 1)]),
        ("lm-evaluation-harness", "harness", [(ZERO, 4, 4), (TEN, 1, 2)]),
        ("CTranslate2", "ctranslate2", [(ZERO, 32, 1), (ZERO, 32, -1), (TEN, 4, 1), (TEN, 4, -1)]),
        ("llama.cpp", "llama_cpp", [(ZERO, 32, 512), (ZERO, 32, -512), (TEN, 4, 512), (TEN, 4, -256)]),
        ("fairtab", "ours", [(ZERO, 100, 0), (TEN, 8, 0)]),
        ("peft", "peft_step", [(ZERO, 8, 8)]),
        ("fairtab", "our_step", [(ZERO, 8, 8)]),
    ],
}


def measured(alias, rivals_python):
    for label, name, jobs in PLANS[alias]:
        print(f"Measuring {label} on {alias}", file=sys.stderr)
        python = sys.executable if name.startswith("our") else rivals_python
        for result in apart("benchmarks.contenders", alias, name, *map(json.dumps, jobs), python=python):
            workload = "a soft-prompt step" if name.endswith("_step") else result["workload"]
            yield result | {
                "contender": label,
                "workload": workload,
                "rows a second": result["rows"] / result["seconds"],
            }


def show(alias, workload, results):
    best = (
        results.sort_values("rows a second").groupby("contender", sort=False).tail(1).set_index("contender")
    )
    if PLAIN in best.index:
        plain = best.loc[PLAIN, "scores"]
        errors = {
            name: np.abs(np.subtract(s[: len(plain)], plain[: len(s)])).max()
            for name, s in best["scores"].dropna().items()
        }
        best["score error"] = pd.Series(errors).map("{:.0e}".format)
        if errors["fairtab"] > 1e-3:
            sys.exit(f"fairtab's scores are {errors['fairtab']} from plain float32.")
    shown = best.drop(columns=["workload", "seconds", "scores"]).round({"rows a second": 2, "peak MB": 0})
    lead = best.loc["fairtab", "rows a second"] / best.drop("fairtab")["rows a second"].max()
    print(f"\n{alias}, {workload}\n{shown.fillna('').to_markdown()}")
    print(f"fairtab is {lead:.2f} times the fastest other.", flush=True)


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
        table = pd.DataFrame(measured(alias, f"{args.rivals}/bin/python"))
        for workload, results in table.groupby("workload", sort=False):
            show(alias, workload, results)


if __name__ == "__main__":
    main()
