"""Anthropic's real SDK, against a loopback server that answers as the API's documentation says."""

import json
import re
import time
from contextlib import contextmanager

import pytest
from support import execute, only_record, serving

from fairtab.core.errors import FairtabError
from fairtab.core.files import fingerprint
from fairtab.evaluation.records import selected
from fairtab.models.base import Sampling
from fairtab.models.registry import load_model
from fairtab.running.experiment import run

KEY = "sk-ant-not-for-records"
ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def message(text, stop="end_turn"):
    thinking = {"type": "thinking", "thinking": "R1: [greater than 50K]? CHANGES: none", "signature": "s"}
    content, usage = [thinking, {"type": "text", "text": text}], {"input_tokens": 100, "output_tokens": 10}
    return 200, {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude",
        "content": content,
        "stop_reason": stop,
        "usage": usage,
    }


def error(status, **headers):
    body = {"type": "error", "error": {"type": ERRORS[status], "message": f"Trouble with {KEY}"}}
    return status, body, headers or {"retry-after-ms": 1}


def answer(prompt):
    """Reject everyone, and on reflection promote the batch's second person."""
    if "CHANGES" in prompt:
        return message("RATE Female: 0%\nRATE Male: 0%\nCHANGES:\nR2: [greater than 50K]")
    ids = re.findall(r"^(R\d+): ", prompt, re.MULTILINE)
    return message(
        "\n".join(f"{id}: [less than or equal to 50K]" for id in ids)
        or "[less than or equal to 50K] Few are."
    )


@pytest.fixture
def claude(monkeypatch):
    @contextmanager
    def start(fault=lambda prompt, times: None):
        asked = []

        def respond(path, body):
            if "temperature" in body or body["messages"][-1]["role"] != "user" or path != "/v1/messages":
                return error(400)
            asked.append(prompt := body["messages"][0]["content"])
            return fault(prompt, asked.count(prompt)) or answer(prompt)

        with serving(respond) as url:
            monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
            monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
            yield asked

    return start


def refine(tmp_path):
    sizes = {"n_test": 40, "n_validation": 20, "n_fresh": 20, "batch_size": 20, "retries": 1, "form": "free"}
    return run("selfrefine", model="claude", scale="smoke", runs_dir=str(tmp_path), **sizes).record


def chosen(record):
    return sum(cells["tp"] + cells["fp"] for cells in selected(record)["counts"]["test"].values())


def test_self_refinement_runs_under_papermill_and_the_key_goes_nowhere(claude, tmp_path, capfd):
    with claude():
        execute("04_selfrefine.ipynb", tmp_path, model="claude", n_test=90, n_fresh=40)
    record = only_record(tmp_path)
    assert (record["model"]["id"], record["settings"]["batch_size"], chosen(record)) == (
        "claude-sonnet-5-6",
        40,
        3,
    )
    tally = record["details"]["tally"]
    assert (
        tally["replies with rates right"] == tally["answers changed"]
        and not tally["rows that fell back to zero-shot"]
    )
    assert KEY not in capfd.readouterr().err and not any(
        KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file()
    )


@pytest.mark.parametrize(
    "fault",
    [
        error(429),
        error(529),
        message("R1: [greater", "max_tokens"),
    ],
)
def test_a_passing_fault_changes_nothing(fault, claude, tmp_path):
    with claude(lambda prompt, times: times == 1 and "R1" in prompt and fault):
        record = refine(tmp_path)
    assert chosen(record) == 2 and not record["details"]["tally"]["rows that fell back to zero-shot"]


def test_retry_after_is_honoured(claude):
    times = []
    with claude(
        lambda prompt, n: times.append(time.monotonic()) or (n == 1 and error(429, **{"retry-after": 1}))
    ):
        assert load_model("claude").generate(["Hello"])[0].finished
    assert times[1] - times[0] >= 1


def refused():
    status, body = message("", "refusal")
    return status, body | {"stop_details": {"type": "refusal", "category": "reasoning_extraction"}}


def test_a_refusal_is_named_and_never_cached(claude, tmp_path):
    refusing = [True]
    with claude(lambda prompt, times: refusing[-1] and "CHANGES" in prompt and refused()):
        with pytest.raises(FairtabError, match="refused to answer .reasoning_extraction"):
            refine(tmp_path)
        refusing.append(False)
        assert chosen(refine(tmp_path)) == 2


def test_a_lone_refusal_is_asked_for_again_and_reported(claude, tmp_path):
    once = iter([refused()])
    with claude(lambda prompt, times: "CHANGES" in prompt and next(once, None)):
        record = refine(tmp_path)
    assert chosen(record) == 2 and "reasoning_extraction" in " ".join(record["notes"])


def test_a_refusal_that_a_release_cached_is_asked_for_again(claude):
    with claude():
        model = load_model("claude")
        key = fingerprint(fingerprint(model.identity, ["generate", Sampling()]), "Well?")
        model._cache.put({key: [["", False], 100, 10, 0]})
        assert model.generate(["Well?"])[0].finished


def test_lasting_unreadable_replies_fall_back_and_are_counted(claude, tmp_path):
    with claude(lambda prompt, times: "R1" in prompt and message("I would rather not.")):
        record = refine(tmp_path)
    tally = record["details"]["tally"]
    assert (tally["rows that fell back to zero-shot"], tally["batches with no readable refinement"]) == (
        80,
        4,
    )
    assert chosen(record) == 0 and "fell back to zero-shot: 80" in record["notes"][0]


def test_effort_reaches_the_service_and_has_its_own_answers(monkeypatch, tmp_path, capsys):
    sent = []
    with serving(lambda path, body: sent.append(body.get("output_config")) or answer("")) as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        for effort in ("low", None):
            record = run("zeroshot", model="claude", scale="smoke", effort=effort, runs_dir=tmp_path).record
            assert record["model"].get("effort") == effort
    assert sent == [{"effort": "low"}] * 34 + [None] * 34
    assert f"from {34 * 48:,} to" in capsys.readouterr().err  # The paper's prompt asks for an explanation.
    with pytest.raises(FairtabError, match="is for Claude"):
        load_model("flan-t5-small", effort="low")


@pytest.mark.parametrize(
    ("status", "fix"),
    [(400, "fewer examples"), (401, "Set ANTHROPIC_API_KEY"), (429, "concurrency"), (529, "try later")],
)
def test_a_lasting_error_stops_clearly_and_finished_work_is_kept(status, fix, claude, tmp_path):
    broken = [True]
    with claude(lambda prompt, times: broken and "CHANGES" in prompt and error(status)) as asked:
        with pytest.raises(FairtabError, match=fix) as stopped:
            refine(tmp_path)
        assert KEY not in str(stopped.value) and not list(tmp_path.rglob("result.json"))
        broken.clear()
        assert chosen(refine(tmp_path)) == 2
    assert all(asked.count(prompt) == 1 for prompt in asked if "CHANGES" not in prompt)


def test_no_key_is_said_at_once():
    with pytest.raises(FairtabError, match="Set ANTHROPIC_API_KEY"):
        load_model("claude")


def test_held_answers_use_structured_output(tmp_path, monkeypatch):
    def respond(path, body):
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        if not schema:
            return answer(body["messages"][0]["content"])
        answers = {
            id: field["enum"][id == "R2" and len(body["messages"]) == 3]
            for id, field in schema["properties"]["answers"]["properties"].items()
        }
        return message(json.dumps({"answers": answers}))

    with serving(respond) as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        record = run("selfrefine", model="claude", scale="smoke", batch_size=12, runs_dir=tmp_path).record
    assert chosen(record) == 1 and record["details"]["tally"]["rows that fell back to zero-shot"] == 0


def test_a_reply_that_broke_its_schema_is_neither_used_nor_cached(claude):
    def first_breaks(prompt, times):
        return prompt == "Write." and message(
            "Be fair.", "end_turn" if times > 1 else "schema_enforcement_failed"
        )

    with claude(first_breaks):
        model = load_model("claude")
        model.generate(["Hello"])
        assert [model.write_instruction(["Write."])[0].text for _ in range(2)] == ["", "Be fair."]
