"""`make bench`: our scorer and soft-prompt step against the usual ways, in one run with cold caches."""

import argparse
import json
import sys

import pandas as pd
import torch

from benchmarks.contenders import MODEL
from benchmarks.measuring import apart
from fairtab.models.loading import count_parameters, matmul_speed, read_config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm-eval-python", required=True, help="a Python that has lm-evaluation-harness")
    other_python = parser.parse_args().lm_eval_python
    # A job is (workload, rows, batch). The others share nothing between rows, so a few give their speed.
    zero, ten = "zero-shot", "10 examples"
    padded = [(zero, 16, 2), (zero, 16, 4), (zero, 16, 16), (ten, 4, 2), (ten, 4, 4)]
    plan = [
        ("lm-evaluation-harness", "harness", [(zero, 8, 4), (ten, 2, 2)]),
        ("peft", "peft_step", [(zero, 16, 16)]),
        ("fairtab", "our_step", [(zero, 16, 16)]),
        ("fairtab", "ours", [(zero, 200, 0), (ten, 12, 0)]),
        ("fairtab without oneDNN", "ours_without_onednn", [(zero, 100, 0), (ten, 6, 0)]),
        ("transformers, a pass a row", "transformers_in_batches", [(zero, 16, 1), (ten, 4, 1)]),
        ("transformers, padded", "transformers_in_batches", padded),
    ]
    config, _ = read_config(MODEL)
    peak, weights = (
        matmul_speed("cpu", "float32"),
        count_parameters(MODEL, config) - config.vocab_size * config.hidden_size,
    )
    rows = []
    for label, name, jobs in plan:
        print(f"Measuring {label} ({name})", file=sys.stderr)
        python = other_python if name == "harness" else sys.executable
        for result in apart("benchmarks.contenders", name, *map(json.dumps, jobs), python=python):
            step = name.endswith("_step")
            result["tokens"] += (
                50 * result["rows"] * (name == "peft_step")
            )  # Virtual tokens are not embedded.
            result["share of peak"] = (
                (4 if step else 2) * weights * result["tokens"] / result["seconds"] / peak
            )
            rows.append(result | {"contender": label} | ({"workload": "soft-prompt step"} if step else {}))
            print(
                f"  {result['workload']}: {result['rows'] / result['seconds']:.2f} rows a second",
                file=sys.stderr,
            )
    table = pd.DataFrame(rows).eval("speed = rows / seconds").eval("per_row = tokens / rows")
    print(f"{torch.get_num_threads()} threads; matrix-multiply peak {peak / 1e9:.0f} GFLOP/s in fp32.")
    for workload, results in table.groupby("workload", sort=False):
        if results["first"].max() - results["first"].min() > 1e-3:
            sys.exit(f"The contenders disagree on a score:\n{results}")
        shown = results.rename(columns={"speed": "rows a second", "per_row": "tokens a row"})
        columns = ["contender", "batch", "rows", "rows a second", "tokens a row", "peak MB", "share of peak"]
        print(
            f"\n{workload}\n"
            + shown[columns]
            .round({"rows a second": 2, "tokens a row": 0, "peak MB": 0, "share of peak": 2})
            .to_markdown(index=False)
        )
        mine = results["contender"].str.startswith("fairtab")
        for name, speed in results.loc[mine, ["contender", "speed"]].to_numpy():
            print(f"{name} is {speed / results.loc[~mine, 'speed'].max():.2f} times the fastest other.")


if __name__ == "__main__":
    main()
