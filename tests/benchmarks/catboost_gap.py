"""`make bench-catboost`: what could explain CatBoost's lower accuracy on ACS Income, on development rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairtab.baselines import Booster, under_constraint
from fairtab.core.interfaces import Rows
from fairtab.data.acs import census_rows
from fairtab.data.benchmarks import load_dataset
from fairtab.running.methods import configure

DRAWS, JUDGED = 20, 2000


def main():
    data, settings = load_dataset("acs_income"), configure("baselines", dataset="acs_income")
    task, rows = data.task(settings), data.splits(settings)["development"]
    codes = census_rows("income").drop(columns="PINCP_GT_50K").loc[rows.cells.index].astype(str)
    # Each form is the cells, and which of their columns are numbers.
    words = rows.cells, ["Age", "Usual hours worked per week past 12 months"]
    cases = {
        "as we run it": (words, 50, 200, True),
        "without GridSearch": (words, 50, 200, False),
        "and with 1,000 trees": (words, 50, 1000, False),
        "schooling as its Census code": ((codes, ["AGEP", "WKHP", "SCHL"]), 50, 200, True),
        "every column as its Census code": ((codes, list(codes)), 50, 200, True),
        "as we run it, on 200 rows": (words, 200, 200, True),
        "as we run it, on 1,000 rows": (words, 1000, 200, True),
    }
    found = {}
    for name, ((cells, numeric), size, trees, constrained) in cases.items():
        table, scores = Rows(cells, rows.groups, rows.labels), []
        judged = table.take(slice(JUDGED))
        for draw in range(DRAWS if size == 50 else 5):
            training = table.take(
                JUDGED + np.random.default_rng(draw).permutation(len(table) - JUDGED)[:size]
            )
            booster = Booster(dict.fromkeys(numeric, "."), trees, draw)
            if constrained:
                fair = under_constraint(booster, replace(task, training=training), settings.grid_size)
                decisions = fair.predict(judged).decisions
            else:
                decisions = booster.fit(training.cells, training.labels).predict(judged.cells)
            scores.append((decisions == judged.labels).mean())
        found[name] = pd.Series(scores).agg(["count", "mean", "std", "max"])
    print(pd.DataFrame(found).T.round(3).to_markdown())


if __name__ == "__main__":
    main()
