"""OpenAI-compatible servers: a real `transformers serve`, and one that answers as vLLM documents."""

import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from llamacpp import llama_server, ollama_server
from support import (
    REAL,
    ROOT,
    adult_prompts,
    first_and_full,
    free_port,
    serving,
    wait_until,
)

import fairtab
from fairtab.cli import main
from fairtab.core.errors import FairtabError
from fairtab.evaluation.records import selected
from fairtab.models.forms import Turn
from fairtab.models.registry import load_model
from fairtab.running.experiment import run


@pytest.fixture(scope="module")
def real_server(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("server") / "log"
    command = [Path(sys.executable).with_name("transformers"), "serve", REAL, "--dtype", "float32"]
    with log.open("w") as file:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], stdout=file, stderr=file
        )

    def listening():
        assert server.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening)
        yield f"{REAL}@http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.mark.full
@pytest.mark.parametrize("method", ["zeroshot", "fewshot", "fairprompt", "selfrefine"])
def test_a_method_runs_against_a_real_server(method, real_server, tmp_path, warm_cache, monkeypatch):
    monkeypatch.setenv("FAIRTAB_CACHE", str(warm_cache))
    sizes = {"n_test": 5, "n_validation": 2, "n_fresh": 2, "n_pool": 4}
    # This model repeats itself until it is stopped, so a reply with all the room to think takes minutes.
    monkeypatch.setattr("fairtab.models.served.THINKING_ROOM", 64)
    record = run(method, model=real_server, scale="smoke", style="compact", runs_dir=tmp_path, **sizes).record
    assert (record["model"]["answers_by"], record["settings"]["decision"]) == ("generation", "argmax")
    entry = selected(record)
    answered = sum(sum(cells.values()) for cells in entry["counts"]["test"].values())
    assert answered + entry["unanswered"]["test"] == 5 and record["cost"]["reply_tokens"] > 0


@pytest.mark.parametrize(
    ("method", "why"), [("softprompt", "weights"), ("thresholds", "only writes answers")]
)
def test_a_method_that_the_server_cannot_serve_is_refused(method, why):
    reply = {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}
    with (
        serving(lambda path, body: (200, reply) if "chat" in path else (404, {})) as url,
        pytest.raises(FairtabError, match=why),
    ):
        run(method, model=f"m@{url}/v1", scale="smoke")


@pytest.mark.full
def test_a_real_server_without_likelihoods_is_refused_for_group_cuts(real_server):
    with pytest.raises(FairtabError, match="only writes answers"):
        run("thresholds", model=real_server, scale="smoke")


@pytest.mark.parametrize("name", first_and_full("llama", REAL))
def test_likelihoods_in_vllms_form_equal_the_local_ones(name, tiny):
    name = tiny.get(name, name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    net, lock = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), threading.Lock()

    def vllm(path, body):
        assert (path, body["echo"], body["max_tokens"]) == ("/v1/completions", True, 0)
        with lock, torch.no_grad():
            ids = tokenizer(body["prompt"], add_special_tokens=body["add_special_tokens"])["input_ids"]
            terms = net(torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        logprobs = {"token_logprobs": [None, *terms.tolist()], "tokens": tokenizer.convert_ids_to_tokens(ids)}
        choice = {"index": 0, "text": body["prompt"], "logprobs": logprobs, "finish_reason": "length"}
        return 200, {
            "id": "cmpl-1",
            "object": "text_completion",
            "created": 0,
            "model": name,
            "choices": [choice],
        }

    template, prompts = adult_prompts(1)
    prompts += ["A cell with <|im_end|> in it.", "Short."]
    with serving(vllm) as url:
        served = load_model(f"{name}@{url}/v1")
        found = served.score(prompts, template.labels, answer_prefix=template.answer_prefix)
        assert served.answers_by == "likelihood"
        with pytest.raises(FairtabError, match="other tokens than we do"):
            load_model(f"{name}@{url}/v1", tokenizer="google/flan-t5-small").score(
                prompts[:1], template.labels
            )
    local = load_model(name, precision="float32").score(
        prompts, template.labels, answer_prefix=template.answer_prefix
    )
    np.testing.assert_allclose(found, local, atol=1e-3, rtol=0)


def test_requests_overlap_up_to_the_limit_and_unreadable_replies_stay_unanswered(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-records")
    active, most = [], []

    def mumbler(path, body):
        if "chat" not in path:
            return 404, {"error": {"message": "no such route"}}
        active.append(1)
        time.sleep(0.05)
        most.append(len(active))
        active.pop()
        text = "It depends." if "sex: Female" in body["messages"][0]["content"] else "[greater than 50K]"
        return 200, {
            "choices": [
                {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            ]
        }

    with serving(mumbler) as url:
        result = run("zeroshot", model=f"m@{url}/v1", scale="smoke", concurrency=3, runs_dir=tmp_path)
    record = result.record
    lines = (result.folder / "predictions.csv").read_text().splitlines()[1:]
    women = [line for line in lines if "Female" in line]
    assert max(most) == 3 and all(line.endswith(",," if line in women else ",,1") for line in lines)
    assert sum(selected(record)["unanswered"].values()) == len(women) > 0
    assert record["cost"]["unreadable_replies"] == 3 * len(women)
    assert not any(b"sk-not-for" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_server_that_is_down_is_named():
    with pytest.raises(FairtabError, match="server is running"):
        load_model(f"m@http://127.0.0.1:{free_port()}/v1")


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp, which conda-forge has")
def test_group_cuts_on_a_real_llama_cpp_server_agree_with_the_local_model(tmp_path):
    pd.read_csv(ROOT / "nbs/data/files/people.csv")[:60].drop(columns="income").to_csv(
        tmp_path / "in.csv", index=False
    )
    flags = [
        "--sensitive",
        "sex",
        "--rate",
        "0.3",
        "--question",
        "Does this person earn more than $50K a year?",
    ]
    decided = []
    with llama_server(REAL, tmp_path, free_port()) as (url, _):
        for model in (f"smollm2@{url}/v1", REAL):
            assert (
                main(
                    [
                        "predict",
                        str(tmp_path / "in.csv"),
                        *flags,
                        "--model",
                        model,
                        "--out",
                        str(tmp_path / "out.csv"),
                    ]
                )
                == 0
            )
            decided.append(pd.read_csv(tmp_path / "out.csv"))
        (replies,) = load_model(f"smollm2@{url}/v1").converse(
            [[Turn("R1: Is snow white?", ["R1"])]], ["no", "yes"]
        )
    print("Rank correlation:", agreement := decided[0]["score"].corr(decided[1]["score"], method="spearman"))
    assert agreement > 0.99 and replies[0].text in ("R1: [no]", "R1: [yes]")
    assert np.allclose(decided[0].groupby("sex")["prediction"].mean(), 0.3, atol=0.05)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp, which conda-forge has")
def test_a_real_llama_cpp_server_that_is_crowded(tmp_path):
    with llama_server(REAL, tmp_path, free_port(), "--ctx-size", "1024") as (url, _):
        model = load_model(f"smollm2@{url}/v1")
        prompts = [f"Item {n} is here. " * 55 + "Reply with the word yes." for n in range(6)]
        assert all(reply.text for reply in model.generate(prompts, max_tokens=4))
    assert "one at a time" in " ".join(model.caveats())


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("ollama"), reason="needs Ollama, which conda-forge has")
def test_every_method_that_a_server_can_run_on_a_real_ollama(tmp_path, monkeypatch):
    monkeypatch.setattr("fairtab.models.served.THINKING_ROOM", 64)  # Or it would ramble for minutes.
    sizes = {"scale": "smoke", "style": "compact", "runs_dir": tmp_path / "runs", "concurrency": 2}
    sizes |= {"n_test": 6, "n_validation": 4, "n_fresh": 4, "n_pool": 8}
    written = ("zeroshot", "fairprompt", "fewshot", "selfrefine")
    # The model's own chat template adds this. Ollama uses a template of its own, which does not.
    system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    with ollama_server(REAL, tmp_path, free_port(), system) as model:
        results = {
            method: fairtab.run(method, model=model, **sizes) for method in (*written, "thresholds", "prior")
        }
        with pytest.raises(FairtabError, match="behind an API"):
            fairtab.run("softprompt", model=model, **sizes)
    for method, result in results.items():
        assert result.record["model"]["answers_by"] == ("generation" if method in written else "top tokens")
        assert result.predictions["prediction"].notna().mean() > 0.5
    assert not results["selfrefine"].record["details"]["tally"]["rows that fell back to zero-shot"]
    served, local = results["thresholds"], fairtab.run("thresholds", model=REAL, **sizes)
    print(
        "Rank correlation:",
        agreement := served.predictions["score"].corr(local.predictions["score"], "spearman"),
    )
    assert agreement > 0.95
