"""The study's answers move between machines, so that a run made on one can be repeated on another."""

import runpy
import subprocess
import sys

from support import ROOT

from fairtab.running.experiment import run

SCRIPT = ROOT / "figures/answers.py"


def test_a_run_on_carried_answers_computes_nothing_and_gives_the_same_record(tiny, tmp_path, monkeypatch):
    answers, folder = runpy.run_path(str(SCRIPT)), tmp_path / "answers"

    def on(machine, method):
        monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / machine))
        answers["load"](folder)
        record = run(method, model=tiny["llama"], scale="smoke", runs_dir=tmp_path / "runs").record
        answers["save"](folder)
        return record

    def files():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    on("first", "zeroshot")
    early = files()
    made = on("second", "softprompt")
    late = files()
    again = on("third", "softprompt")
    assert made["cost"]["computed_tokens"] > again["cost"]["computed_tokens"] == 0
    assert again["candidates"] == made["candidates"]
    assert early and early.items() < late.items() and files() == late


def test_the_usual_cache_is_never_saved_by_mistake(tmp_path, monkeypatch):
    monkeypatch.delenv("FAIRTAB_CACHE")
    command = [sys.executable, SCRIPT, "save", "--folder", tmp_path / "answers"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "set FAIRTAB_CACHE" in done.stderr
    assert not (tmp_path / "answers").exists()
