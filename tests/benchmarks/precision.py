"""`make bench-precision`: what `precision bfloat16` does to scores and decisions on Adult."""

import os
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from benchmarks.contenders import workloads
from scipy.stats import spearmanr

from fairtab.models.registry import load_model
from fairtab.running.methods import configure
from fairtab.zeroshot import ask

ROWS = 60


def compared(alias):
    template, prompts = workloads(configure("zeroshot", model=alias))
    scores, seconds = [], []
    for precision in ("float32", "bfloat16"):
        model = load_model(alias, precision=precision)
        ask(model, template, ["Warm up."])
        started = time.perf_counter()
        scores.append(ask(model, template, prompts["zero-shot"][:ROWS]).scores)
        seconds.append(time.perf_counter() - started)
    wide, narrow = scores
    cut = np.quantile(wide, 0.75)
    return {
        "speed over float32": seconds[0] / seconds[1],
        "rank correlation": spearmanr(wide, narrow).statistic,
        "largest change": np.abs(wide - narrow).max(),
        "decisions changed, argmax": ((wide > 0) != (narrow > 0)).sum(),
        "under a cut at the top quarter": ((wide > cut) != (narrow > cut)).sum(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FAIRTAB_CACHE"] = cache
        found = {alias: compared(alias) for alias in sys.argv[1:] or ["flan-t5-large", "smollm2-135m"]}
    print(f"{ROWS} rows\n{pd.DataFrame(found).T.to_markdown()}")
