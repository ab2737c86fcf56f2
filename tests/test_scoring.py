"""The fast scorers equal the plain one, and the plain one equals transformers used directly."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAMILIES, REAL, adult_prompts, first_and_full, tiny_model

from fairtab.core.errors import FairtabError
from fairtab.models import loading
from fairtab.models.packing import packed_scores
from fairtab.models.registry import load_model
from fairtab.models.scoring import Budget, plain_scores
from fairtab.models.tokens import Request

LABELS, PREFIX = (" [less than or equal to 50K]", " [good]"), "The answer is"
MIXES = {
    "one": ["age: 38"],
    "duplicates": ["age: 38", "sex: Male", "age: 38"],
    "prefixes": ["age: 38; sex: Male", "age: 3", "age: 38", "", f"age: 38\n{PREFIX}{LABELS[0]} or not"],
    "nothing shared": ["zebra crossing", "Married", "0 0 0 0", "(e.g., Bachelors)"],
}


def reference(model, prompts, labels=LABELS, prefix=PREFIX):
    return np.array([plain_scores(model.net, model.framer.request(0, p, labels, prefix)) for p in prompts])


@pytest.mark.parametrize("name", [*FAMILIES, *first_and_full("flan-t5-small", REAL, "gpt2")])
def test_fast_scores_equal_plain_ones(name, tiny, monkeypatch, tmp_path):
    model = load_model(tiny.get(name, name), precision="float32")
    everything = [prompt for mix in MIXES.values() for prompt in mix] + adult_prompts(2)[1]
    expected = dict(zip(everything, reference(model, everything), strict=True))
    for n, prompts in enumerate([*MIXES.values(), everything, everything[::-1]]):
        model.identity = model.identity | {"cold": n}  # So that nothing comes from the cache
        model.budget = Budget(61 if n % 2 else 384)
        found = model.score(prompts, LABELS, answer_prefix=PREFIX)
        np.testing.assert_allclose(found, [expected[prompt] for prompt in prompts], atol=1e-3, rtol=0)
    assert not model.notes and np.ptp(found[:, 0]) > 0.05


@pytest.mark.parametrize("name", [*FAMILIES, REAL])
def test_scores_are_those_of_the_assistants_turn_in_the_chat_template(name, tiny):
    model = load_model(tiny.get(name, name), precision="float32")
    tokenizer = model.framer.tokenizer

    def tokens(answer):
        turns = [{"role": "user", "content": "age: 38"}, {"role": "assistant", "content": answer}]
        return tokenizer.apply_chat_template(turns, continue_final_message=True)["input_ids"]

    start, ids = len(tokens(PREFIX)), torch.tensor(tokens(PREFIX + LABELS[0]))
    expected = (
        model.net(ids[None]).logits[0, start - 1 : -1].log_softmax(-1).gather(1, ids[start:, None]).sum()
    )
    assert model.score(["age: 38"], LABELS, answer_prefix=PREFIX)[0, 0] == pytest.approx(
        expected.item(), abs=1e-3
    )
    assert model.framer.tokens("age: 38")[:2].count(tokenizer.bos_token_id) == 1


@pytest.fixture(scope="module")
def net(tiny):
    return load_model(tiny["llama"], precision="float32").net


tokens = st.lists(st.integers(5, 7), min_size=1, max_size=6)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(tokens, st.lists(tokens, min_size=1, max_size=3)), min_size=1, max_size=5),
    st.integers(1, 30),
)
def test_any_tree_in_any_order_under_any_budget(net, pairs, size):
    requests = [Request(i, context, labels) for i, (context, labels) in enumerate(pairs)]
    passes = list(packed_scores(net, requests, Budget(size)))
    assert [i for done in passes for i in done.positions] == list(range(len(requests)))
    assert max(done.tokens for done in passes) <= size
    for request, found in zip(requests, (scores for done in passes for scores in done.scores), strict=True):
        torch.testing.assert_close(found, plain_scores(net, request), atol=1e-3, rtol=0)


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize(
    "family", ["llama", "mixtral", "gemma", "gpt2", pytest.param("t5", marks=pytest.mark.full)]
)
def test_bfloat16_weights_stay_so_and_give_the_scores_of_float32(family, onednn, tmp_path, monkeypatch):
    monkeypatch.setattr("fairtab.models.layers._USE_ONEDNN", onednn and torch.backends.mkldnn.is_available())
    kind = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    source = "google/flan-t5-small" if family == "t5" else tiny_model(family, tmp_path / "wide")
    kind.from_pretrained(source).bfloat16().save_pretrained(tmp_path / "narrow")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path / "narrow")
    model = load_model(tmp_path / "narrow", precision="float32")
    stock = kind.from_pretrained(tmp_path / "narrow", dtype=torch.float32).requires_grad_(False)
    prompts = MIXES["nothing shared"]
    expected = [plain_scores(stock, model.framer.request(0, prompt, LABELS, PREFIX)) for prompt in prompts]
    np.testing.assert_allclose(model.score(prompts, LABELS, answer_prefix=PREFIX), expected, atol=2e-4)
    held = {weight.data_ptr(): weight.nbytes for weight in model.net.parameters()}
    if family not in ("gemma", "gpt2"):  # Their own kinds of layer are widened for good.
        assert sum(held.values()) < 2.1 * stock.num_parameters()


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_products_round_with_and_without_the_instructions(native, tiny, monkeypatch):
    prompts = [f"age: {n}" for n in range(30)]
    exact = load_model(tiny["llama"], precision="float32").score(prompts, LABELS)
    monkeypatch.setattr("fairtab.models.layers._HAS_BFLOAT16", native)
    rounded = load_model(tiny["llama"], precision="bfloat16").score(prompts, LABELS)
    assert 1e-4 < np.abs(rounded / exact - 1).max() < 0.01


def test_each_distinct_token_is_computed_once(tiny):
    model, (template, prompts) = load_model(tiny["llama"]), adult_prompts(30)
    model.score(prompts, template.labels, answer_prefix=template.answer_prefix)
    requests = model.requests(prompts, template.labels, template.answer_prefix)
    sequences = [request.context + label[:-1] for request in requests for label in request.labels]
    distinct = {tuple(sequence[: n + 1]) for sequence in sequences for n in range(len(sequence))}
    assert model.usage.computed_tokens == len(distinct) < model.usage.prompt_tokens / 2


@pytest.mark.parametrize(
    ("family", "changes", "said"),
    [
        ("mistral", {"sliding_window": 48}, "sliding window of 48"),
        ("mamba", {"state_size": 4}, "mamba"),
        ("gemma", {}, None),
        ("qwen2", {}, None),
        ("qwen3", {}, None),
        ("smollm3", {"pad_token_id": 1, "no_rope_layer_interval": 2}, None),
    ],
)
def test_other_architectures_are_right_and_say_when_they_are_slow(family, changes, said, tmp_path, caplog):
    model = load_model(tiny_model(family, tmp_path / family, **changes), precision="float32")
    prompts = ["age", "age: 38; " * 20, "sex"]
    np.testing.assert_allclose(
        model.score(prompts, LABELS, answer_prefix=PREFIX), reference(model, prompts), atol=1e-3
    )
    assert (said in caplog.text and said in model.caveats()[-1]) if said else not model.notes


@pytest.mark.parametrize("name", ["llama", "flan-t5-small"])
def test_passes_shrink_when_memory_runs_out(name, tiny):
    model = load_model(tiny.get(name, name), precision="float32")
    prompts = [f"age: {n}; sex: Male; workclass: Private" for n in range(12)]
    expected = reference(model, prompts)

    def small_card(module, inputs):
        if inputs[0].numel() > 40:
            raise torch.OutOfMemoryError("CUDA out of memory")

    reader = model.net.get_encoder() if model.config.is_encoder_decoder else model.net
    reader.get_input_embeddings().register_forward_pre_hook(small_card)
    np.testing.assert_allclose(model.score(prompts, LABELS, answer_prefix=PREFIX), expected, atol=1e-3)
    assert model.budget.tokens < 100


@pytest.mark.parametrize("precision", ["bfloat16", "8bit", "4bit"])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_lower_precisions_track_fp32_and_keep_rows_apart(family, precision, tiny):
    prompts = [f"age: {n}" for n in range(30)]
    exact = load_model(tiny[family], precision="float32").score(prompts, LABELS)
    model = load_model(tiny[family], precision=precision)
    scores = model.score(prompts, LABELS)
    assert model.identity["dtype"] == precision and model.usage.computed_tokens > 0
    # The median, because rounding can send a row to another expert.
    assert 0 < np.median(np.abs(scores / exact - 1)) < 0.05 and len(set(scores[:, 1])) == 30
    mlp = model.net.model.layers[0].mlp
    is_integer = model.checkpoint.is_integer
    stored = mlp.up_proj.matrix.codes if is_integer else max(mlp.parameters(), key=torch.numel)
    assert stored.element_size() == (2 if precision == "bfloat16" else 1)


def test_what_cannot_work_is_refused_before_the_weights(tiny, monkeypatch):
    monkeypatch.setattr(loading.Checkpoint, "load", lambda *args: pytest.fail("loaded weights"))
    with pytest.raises(FairtabError, match="context holds 1,024"):
        load_model("gpt2").score(["short", "word " * 1100], LABELS)
    monkeypatch.setattr(loading, "free_memory", lambda *_: 2 * 10**9)
    with pytest.raises(FairtabError, match="needs about 3 GB"):
        load_model("flan-t5-large", precision="float32")


@pytest.fixture(scope="module")
def framers(tiny):
    return [load_model(name).framer for name in (tiny["llama"], tiny["mistral"], REAL, "gpt2")]


words = st.text("ab 50K[]\n.é", max_size=90)


@settings(max_examples=60)
@given(words, words, st.lists(words.filter(str.strip), min_size=1, max_size=2))
def test_tokenizing_a_prompt_once_equals_tokenizing_it_with_each_label(framers, prompt, prefix, labels):
    for framer in framers:
        request = framer.request(0, prompt, labels, prefix)
        for label, tokens in zip(labels, request.labels, strict=True):
            whole = framer.tokenizer.encode(
                framer.frame(prompt) + prefix + label, add_special_tokens=not framer.chat
            )
            assert request.context + tokens == whole and tokens


def test_a_prompt_that_is_long_only_in_tokens_is_refused(tiny):
    model = load_model(tiny["llama"])
    model.framer.limit = 100
    with pytest.raises(FairtabError, match="context holds 100"):
        model.score(["individual " * 30, "§" * 100], LABELS)
