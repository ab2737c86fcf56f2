"""Real chat templates, which the trl package ships, and the forms in which checkpoints keep them."""

import json
import re
import shutil
import tomllib
from importlib.metadata import files

import pytest
from packaging.requirements import Requirement
from support import LLAMA_CHAT, ROOT, tiny_tokenizer

import fairtab
from fairtab.core.errors import FairtabError
from fairtab.models.tokens import Framer

TEMPLATES = {
    file.stem: file.read_text()
    for file in files("trl")
    if file.suffix == ".jinja" and "training" not in file.stem
}
OPENINGS = {  # What must follow the user's turn in a score's frame
    "qwen3": "<|im_start|>assistant\n<think>\n\n</think>\n\n",
    "gemma4_v6": "<|turn>model\n<|channel>thought\n<channel|>",
    "glm4moe": "/nothink<|assistant|>\n<think></think>\n",
    "gptoss": "<|start|>assistant<|channel|>final<|message|>",
    "deepseek_r1_distill": "<｜Assistant｜>",
    "mistral": " [/INST] ",
    "idefics3": "\nAssistant: ",
}


@pytest.fixture(scope="module")
def framing():
    tokenizer = tiny_tokenizer("llama")

    def framer(name):
        tokenizer.chat_template = TEMPLATES[name]
        return Framer(tokenizer, 10_000)

    return framer


def test_every_real_template_shows_the_prompt_once_with_a_pinned_date_and_no_open_thought(framing):
    assert len(TEMPLATES) > 50 and OPENINGS.keys() <= TEMPLATES.keys()
    for name in TEMPLATES:
        framer = framing(name)
        scored, replied = framer.frame("age: 38"), framer.frame("age: 38", for_reply=True)
        assert scored.count("age: 38") == replied.count("age: 38") == 1, name
        assert "'type'" not in scored and "%Y" not in scored, name
        assert not re.search(r"<think>\s*$", scored), name
        assert scored.endswith(OPENINGS.get(name, "")), name
        assert "Sure?" in framer.tokenizer.decode(framer.next_turn("Sure?")), name
    assert "Current date: 2024-07-26" in framing("gptoss").frame("a")


def test_only_a_frame_that_thinking_changes_gets_cache_keys_of_its_own(framing):
    names = ["llama3", "llama3_2", "qwen3", "mistral", "gemma4_v6", "glm4moe"]
    assert [name for name in names if "score_frame" in framing(name).identity] == ["gemma4_v6", "glm4moe"]


@pytest.fixture
def checkpoint(tiny, tmp_path):
    return shutil.copytree(tiny["llama"], tmp_path / "model")


def test_scores_cached_with_thinking_on_are_not_used_and_replies_are(checkpoint):
    (checkpoint / "chat_template.jinja").write_text(
        "{{ 'Hm. ' if enable_thinking is not defined }}" + LLAMA_CHAT
    )
    earlier, later = fairtab.load_model(checkpoint), fairtab.load_model(checkpoint)
    del earlier.identity["score_frame"]
    earlier.score(["a"], ("no", "yes"))
    earlier.generate(["a"], max_tokens=2)
    later.generate(["a"], max_tokens=2)
    assert later.usage.computed_tokens == 0
    later.score(["a"], ("no", "yes"))
    assert later.usage.computed_tokens > 0


def test_a_template_in_the_processors_file_is_found(checkpoint):
    expected = fairtab.load_model(checkpoint).framer.frame("a")
    (checkpoint / "chat_template.jinja").unlink()
    (checkpoint / "chat_template.json").write_text(json.dumps({"chat_template": LLAMA_CHAT}))
    assert fairtab.load_model(checkpoint).framer.frame("a") == expected != "a\n"


@pytest.mark.parametrize(
    ("template", "cause"),
    [("Hello", "leaves the prompt"), ("{{ raise_exception('No system turn') }}", "system turn")],
)
def test_a_template_that_drops_the_prompt_stops_the_run(template, cause, checkpoint, tmp_path):
    (checkpoint / "chat_template.jinja").write_text(template)
    with pytest.raises(FairtabError, match=cause):
        fairtab.run("zeroshot", model=checkpoint, scale="smoke", runs_dir=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_the_jinja_that_can_render_no_template_is_ruled_out():
    required = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    assert "3.1.5" not in next(each for each in required if each.name == "jinja2").specifier
