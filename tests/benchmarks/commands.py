"""`make bench-commands`: the time of `fairtab apply` and `fairtab audit` on large files."""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import apart, peak_megabytes


def timed(arguments):
    """A whole command in this process, imports included."""
    started = time.perf_counter()
    from fairtab.cli import main as command_line

    with contextlib.redirect_stdout(io.StringIO()):
        if command_line(arguments):
            sys.exit(1)
    seconds = round(time.perf_counter() - started, 1)
    return {"seconds": seconds, "peak MB": round(peak_megabytes()), "torch": "torch" in sys.modules}


def main():
    import pandas as pd

    import fairtab

    data = fairtab.load_dataset("adult")
    X = data.table[list(data.features)]
    rule = fairtab.FairTabClassifier(
        "Does this person earn more than $50K a year?", method="prior", model="flan-t5-small"
    )
    rule.fit(X[:5000], pd.Series(data.labels[:50]).reindex(range(5000)), sensitive_features="sex")
    many, found = X.assign(rich=data.labels).sample(1_000_000, replace=True, random_state=0), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rule.save(folder / "rule")
        many[:100_000].to_csv(folder / "some.csv", index=False)
        many.to_csv(folder / "many.csv", index=False)
        audit = ["--sensitive", "sex", "--decision", "rich", "--selected", "1", "--out", folder / "r.html"]
        jobs = {
            "apply, 100,000 rows": ["apply", folder / "rule", folder / "some.csv", "--out", folder / "o.csv"],
            "audit, 1,000,000 rows": ["audit", folder / "many.csv", *audit],
        }
        found = {name: apart("benchmarks.commands", *arguments) for name, arguments in jobs.items()}
    print(pd.DataFrame(found).T.to_markdown())


if __name__ == "__main__":
    print(json.dumps(timed(sys.argv[1:]))) if sys.argv[1:] else main()
