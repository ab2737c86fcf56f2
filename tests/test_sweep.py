"""`fairtab reproduce`: its grid, its failures, and a real Dask cluster."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from support import ROOT, wait_until

import fairtab
from fairtab.cli import main
from fairtab.study.paper import PAPER
from fairtab.study.sweep import records_in


def test_the_dry_run_lists_every_cell_of_the_papers_tables(made_up_census, capsys, monkeypatch):
    monkeypatch.setattr(
        "fairtab.running.fit.load_model", lambda *args, **kwargs: pytest.fail("loaded a model")
    )
    assert main(["reproduce", "--scale", "paper", "--dry-run"]) == 0
    listed = re.findall(
        r"^ *(\w+) +(\w+) +(\w+) +paper +(\d) +([a-z: ]*?) +(\d+) +(\d+)$", capsys.readouterr().out, re.M
    )
    assert {(model, method, dataset) for method, model, dataset, *_ in listed} == set(PAPER)
    fewshot = [row[3:5] for row in listed if row[:3] == ("fewshot", "llama8b", "adult")]
    assert sorted(fewshot) == [(seed, kind) for seed in "012" for kind in ("", "random examples")]
    assert all(
        (int(row[6]) > 0) == (row[1] == "claude") and (int(row[5]) > 0) == (row[1] != "none")
        for row in listed
    )


def predictions(folder):
    return {path.parent.name: pd.read_csv(path) for path in folder.glob("*/predictions.csv")}


SWEEP = ["reproduce", "--scale", "smoke", "--methods", "fewshot", "--datasets", "adult", "german"]


def test_a_sweep_survives_a_failure_and_skips_what_is_done(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sweep = SWEEP[:-1]
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/config.json").write_text("{")
    assert main([*sweep, "--models", str(tmp_path / "broken"), tiny["llama"]]) == 1
    assert "1 done, 0 skipped, 1 failed" in capsys.readouterr().out
    assert (tmp_path / "runs/figures/table1.md").exists()
    monkeypatch.setattr("fairtab.study.results.drawings", lambda records: {})  # Once is enough.
    assert main([*sweep, "--models", tiny["llama"]]) == 0
    assert "0 done, 1 skipped, 0 failed" in capsys.readouterr().out


@pytest.mark.full
def test_a_cluster_survives_a_lost_worker_and_gives_the_same(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([*SWEEP, "--models", tiny["llama"]]) == 0
    monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / "cluster cache"))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client, ThreadPoolExecutor(1) as thread:
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        far = ["--models", tiny["llama"], "--runs-dir", "far", "--scheduler", cluster.scheduler_address]
        running = thread.submit(main, [*SWEEP, *far])
        victim = wait_until(
            lambda: next(
                (w for w in workers if any("ipykernel_launcher" in c.cmdline() for c in w.children())), None
            )
        )
        for process in [victim, *victim.children(recursive=True)]:
            process.kill()
        assert running.result(timeout=600) == 0
    near, far = predictions(tmp_path / "runs"), predictions(tmp_path / "far")
    assert set(near) == set(far) and len(list(tmp_path.glob("far/notebooks/*.ipynb"))) == len(near) == 2
    for name in near:
        pd.testing.assert_frame_equal(near[name], far[name], atol=1e-3)


def test_a_damaged_record_counts_as_not_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fairtab.run("baselines", ROOT / "nbs/data/files/people.toml", scale="smoke")
    (record,) = tmp_path.glob("runs/*/result.json")
    for damage in (record.read_text()[:500], '{"format": 1}'):
        record.write_text(damage)
        assert records_in(tmp_path / "runs") == {}
        capsys.readouterr()
        assert (
            main(["figures", "--records", "runs", "--out", "out"]) == 2
            and record.parent.name in capsys.readouterr().err
        )


def test_a_parameter_that_has_its_own_flag_works_or_names_the_flag(tmp_path, capsys):
    sweep = ["reproduce", "--methods", "baselines", "--datasets", "adult", "--dry-run", "-p"]
    assert main([*sweep, "scale", "smoke"]) == 0
    assert "smoke" in capsys.readouterr().out
    for name in ["model", "models", "dataset", "datasets", "method", "methods"]:
        assert main([*sweep, name, "x"]) == 2
        assert f"--{name.removesuffix('s')}s x" in capsys.readouterr().err
    (table := tmp_path / "t.csv").write_text("sex,age\nf,30\nm,41\n")
    asked = ["--sensitive", "sex", "--question", "Hire?", "--rate", "0.5", "--out", str(tmp_path / "o.csv")]
    assert main(["predict", str(table), *asked, "-p", "method", "prior"]) == 2
    assert "--method" in capsys.readouterr().err
