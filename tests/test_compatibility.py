"""What commit 968a59e exported and stored still works. `released/capture.py` made those files."""

import json
import shutil
from functools import reduce
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from released import capture
from support import ROOT

from fairtab.evaluation.records import read_records
from fairtab.evaluation.tables import finding, summary
from fairtab.models.registry import load_model
from fairtab.running.estimator import FairTabClassifier
from fairtab.running.experiment import prepare, run
from fairtab.running.methods import configure
from fairtab.running.saving import load_candidate

RELEASED = ROOT / "tests/released"
SURFACE = json.loads((RELEASED / "surface.json").read_bytes())


def folders(kind):
    return sorted(path.name for path in (RELEASED / kind).iterdir() if path.is_dir())


@pytest.fixture
def warm(warm_cache, monkeypatch):
    monkeypatch.setenv("FAIRTAB_CACHE", str(warm_cache))


def test_every_name_imports_and_takes_its_arguments():
    current = capture.names()
    for path, old in SURFACE["names"].items():
        module, name = path.split(":")
        assert name.split(".")[0] in import_module(module).__all__, path
        reduce(getattr, name.split("."), import_module(module))
        if old is None:
            continue
        new = {name: (at, kind, optional) for at, (name, kind, optional) in enumerate(current[path])}
        for at, (name, kind, optional) in enumerate(old):
            now_at, now_kind, now_optional = new.pop(name)
            assert now_kind == kind and now_optional >= optional, (path, name)
            assert now_at == at or "POSITIONAL" not in kind, (path, name)
        assert all(optional for _, _, optional in new.values()), path


def test_every_notebook_parameter_keeps_its_default():
    current = capture.notebook_parameters(ROOT)
    for notebook, old in SURFACE["parameters"].items():
        for name, default in old.items():
            # None is the dataset's own attribute, which for the paper's datasets is sex.
            assert current[notebook][name] == default or (name, current[notebook][name]) == (
                "sensitive",
                None,
            )
    assert prepare(configure("baselines", sensitive=None)).settings.sensitive == ("sex",)


def test_every_flag_keeps_its_form_and_default():
    assert SURFACE["flags"].items() <= capture.flags().items()


def test_a_record_opens_whole():
    stored = json.loads((RELEASED / "records/softprompt/result.json").read_bytes())
    (record,) = read_records(RELEASED / "records")
    assert stored.items() <= record.items()
    assert "8 fresh rows of adult" in finding(record) and "unmitigated" in summary([record])


def test_a_cache_answers_without_the_weights(cache, monkeypatch):
    shutil.copytree(RELEASED / "cache", cache)
    monkeypatch.setattr("fairtab.models.local.pick_device", lambda: "cpu")
    monkeypatch.setattr("fairtab.models.loading.Checkpoint.load", lambda *args: pytest.fail("loaded weights"))
    model = load_model(capture.MODEL)
    assert (model.score(["Is snow white?"], ("no", "yes")) < 0).all()
    assert model.generate(["Is snow white?"], max_tokens=4)[0].text and model.usage.requests == 2


def test_a_soft_prompt_gives_its_scores():
    experiment = prepare(configure("softprompt", model=capture.MODEL, scale="smoke"))
    loaded = load_candidate(RELEASED / "records/softprompt/candidate", experiment.model)
    stored = pd.read_csv(RELEASED / "records/softprompt/predictions.csv").query("split == 'test'")
    decisions, scores = loaded.predict(experiment.task.test)
    np.testing.assert_allclose(scores, stored["score"], atol=1e-3)
    assert list(decisions) == list(stored["prediction"])


@pytest.mark.parametrize("method", folders("classifiers"))
def test_a_saved_classifier_decides_as_it_did(method, warm):
    stored = pd.read_csv(RELEASED / "classifiers/decided.csv", index_col=0).query("method == @method")
    X = capture.people()[0][-10:]
    decided = FairTabClassifier.load(RELEASED / "classifiers" / method).decide(X, sensitive_features=X["sex"])
    pd.testing.assert_frame_equal(decided, stored.drop(columns="method"), atol=1e-3, check_dtype=False)


@pytest.mark.parametrize("method", folders("records"))
def test_the_smoke_predictions_are_unchanged(method, warm, tmp_path):
    released_form = {"form": "free"} if method in ("fairprompt", "selfrefine") else {}
    settings = configure(method, model=capture.MODEL, scale="smoke", runs_dir=str(tmp_path), **released_form)
    run(experiment := prepare(settings.runs()[0]))
    ours, stored = (
        pd.read_csv(each / "predictions.csv") for each in (experiment.folder, RELEASED / "records" / method)
    )
    # Adam's first steps follow the gradient's sign, so training magnifies another processor's rounding.
    pd.testing.assert_frame_equal(ours, stored, atol=1e-2 if method == "softprompt" else 1e-3)
