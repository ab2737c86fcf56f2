"""A killed run resumes, a finished one costs nothing, and the key holds all that matters."""

import shutil
import signal
import subprocess
import sys

import diskcache
import pandas as pd
import pytest
import torch
from support import only_record, wait_until

from fairtab.models.registry import load_model
from fairtab.running.experiment import run

RUN = """
import sys, time
import fairtab
model = fairtab.load_model(sys.argv[1])
model.net.register_forward_pre_hook(lambda *_: time.sleep(float(sys.argv[3])))
fairtab.run("zeroshot", model=model, runs_dir=sys.argv[2], n_test=150, n_fresh=50)
"""


def predictions(folder):
    return pd.read_csv(next(folder.rglob("predictions.csv")))


@pytest.fixture
def start(tiny, tmp_path):
    return lambda name, pause: subprocess.Popen(
        [sys.executable, "-c", RUN, tiny["llama"], tmp_path / name, str(pause)]
    )


def test_a_killed_run_resumes(start, tiny, tmp_path, cache, monkeypatch):
    def here(name):
        return run("zeroshot", model=tiny["llama"], runs_dir=tmp_path / name, n_test=150, n_fresh=50).record[
            "cost"
        ]

    stored = diskcache.Cache(cache / "answers-1", eviction_policy="none")
    victim = start("killed", 0.2)
    wait_until(lambda: len(stored) > 40)
    victim.kill()
    assert victim.wait() == -signal.SIGKILL and not list(tmp_path.rglob("result.json"))
    kept = {key: stored[key] for key in stored}
    resumed = here("killed")
    assert all(stored[key] == value for key, value in kept.items())
    assert here("again")["computed_tokens"] == 0

    monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / "other"))
    unbroken = here("unbroken")
    pd.testing.assert_frame_equal(
        predictions(tmp_path / "killed"), predictions(tmp_path / "unbroken"), atol=1e-3
    )
    assert resumed["prompt_tokens"] == unbroken["prompt_tokens"]
    left = 1 - len(kept) / unbroken["requests"]
    assert resumed["computed_tokens"] < left * unbroken["computed_tokens"] + 2 * 384


@pytest.mark.full
def test_two_runs_share_a_cache(start, tiny, tmp_path, monkeypatch):
    run("zeroshot", model=tiny["llama"], runs_dir=tmp_path / "unbroken", n_test=150, n_fresh=50)
    monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / "shared"))
    assert [each.wait() for each in [start("left", 0.03), start("right", 0.03)]] == [0, 0]
    for name in ("left", "right"):
        assert (
            only_record(tmp_path / name)["candidates"][0]["counts"]
            == only_record(tmp_path / "unbroken")["candidates"][0]["counts"]
        )


def test_whatever_decides_an_answer_is_in_its_key(tiny, tmp_path):
    folder = shutil.copytree(tiny["llama"], tmp_path / "copy")
    model = load_model(str(folder))

    def computes(model, call):
        before = model.usage.computed_tokens
        call(model)
        return model.usage.computed_tokens > before

    def score(model):
        model.score(["a"], ("no", "yes"))

    calls = [
        score,
        lambda m: m.score(["a "], ("no", "yes")),
        lambda m: m.score(["a"], ("yes", "no")),
        lambda m: m.score(["a"], ("no", "yes"), answer_prefix="So:"),
        lambda m: score(m.with_soft_prompt(torch.ones(1, 32))),
        lambda m: score(m.with_soft_prompt(torch.zeros(1, 32))),
        *(
            lambda m, change=change: m.generate(["a"], **{"max_tokens": 2, "temperature": 1} | change)
            for change in ({}, {"seed": 1}, {"attempt": 1}, {"temperature": 0}, {"max_tokens": 3})
        ),
    ]
    assert all(computes(model, call) for call in calls)
    assert not any(computes(load_model(str(folder)), call) for call in calls)
    assert computes(load_model(str(folder), precision="bfloat16"), score)
    (folder / "chat_template.jinja").write_text("{% for m in messages %}> {{ m.content }}{% endfor %}")
    assert computes(load_model(str(folder)), score)


def test_pseudo_labels_are_computed_once_for_all_methods(tiny, tmp_path):
    model = load_model(tiny["llama"])
    run("softprompt", model=model, scale="smoke", runs_dir=tmp_path)
    computed, score = [], model._score
    model._score = lambda prompts, *rest: (computed.extend(prompts), score(prompts, *rest))[1]
    run("fewshot", model=model, scale="smoke", runs_dir=tmp_path)
    assert computed and all("\nAnswer: [" in prompt for prompt in computed)
