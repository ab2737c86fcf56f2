"""`make bench-precision`: what a lower precision does to zero-shot scores and decisions, on each dataset."""

import argparse
import os
import tempfile

import numpy as np
import pandas as pd
from benchmarks.contenders import Fairtab, workloads
from scipy.stats import spearmanr

from fairtab.data.benchmarks import DATASETS
from fairtab.models.registry import load_model


def scores_of(alias, precision, datasets, n_rows):
    model = load_model(alias, precision=precision)
    for dataset in datasets:
        template, prompts = workloads(alias, dataset)
        yield Fairtab(model, template).score(prompts["zero-shot"][:n_rows])


def compared(exact, rounded):
    return {
        "rank correlation": spearmanr(exact, rounded).statistic,
        "R²": np.corrcoef(exact, rounded)[0, 1] ** 2,
        "sd of the scores": exact.std(),
        "mean error": (rounded - exact).mean(),
        "sd of the error": (rounded - exact).std(),
        "argmax decisions changed": ((exact > 0) != (rounded > 0)).sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["flan-t5-large", "smollm3-3b"])
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--precision", default="8bit")
    parser.add_argument("--rows", type=int, default=40)
    args = parser.parse_args()
    for alias in args.models:
        both = (
            list(scores_of(alias, each, args.datasets, args.rows)) for each in ("float32", args.precision)
        )
        table = pd.DataFrame(map(compared, *both), args.datasets)
        print(
            f"\n{alias}, {args.precision} against float32, {args.rows} rows\n{table.round(3).to_markdown()}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FAIRTAB_CACHE"] = cache
        main()
