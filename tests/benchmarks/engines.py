"""CTranslate2 and llama.cpp as contenders. Both are given fairtab's tokens, and score both labels."""

import os
from pathlib import Path

import numpy as np
import torch
from llamacpp import convert
from scipy.special import log_softmax

from fairtab.models.tokens import shared_length


def _converted(model, engine):
    """Converted weights are kept beside the rivals' environment."""
    return Path(os.environ["FAIRTAB_RIVALS"], f"{Path(model.source).name}.{engine}")


class CTranslate2:
    """For an encoder-decoder. `size` is a batch's rows, and a negative one runs a batch on each core."""

    def __init__(self, model, template, precision, size):
        import ctranslate2

        if not (folder := _converted(model, "ctranslate2")).exists():
            ctranslate2.converters.TransformersConverter(model.source).convert(
                str(folder), quantization="float32"
            )
        workers = torch.get_num_threads() if size < 0 else 1
        threads = {"inter_threads": workers, "intra_threads": torch.get_num_threads() // workers}
        self.engine = ctranslate2.Translator(str(folder), compute_type=precision, **threads)
        self.framer = model.framer
        self.size = abs(size)
        self.labels = np.ravel(model.framer.request(0, "", template.labels, "").labels)  # One token each

    def score(self, prompts):
        """One step of decoding gives both labels' logits from one pass of the encoder."""
        sources = [self.framer.tokenizer.convert_ids_to_tokens(self.framer.tokens(each)) for each in prompts]
        one_step = {"beam_size": 1, "max_decoding_length": 1, "min_decoding_length": 0}
        found = self.engine.translate_batch(
            sources, max_batch_size=self.size, return_logits_vocab=True, **one_step
        )
        no, yes = np.array([np.array(each.logits[0][0])[self.labels] for each in found]).T
        return yes - no


class LlamaCpp:
    """In this process, with the start that a prompt shares with the last one kept. `flash` is 1 or 0."""

    def __init__(self, model, template, precision, flash):
        import llama_cpp

        if not (file := _converted(model, f"{precision}.gguf")).exists():
            convert(model.source, file, precision)
        self.api = llama_cpp
        self.framer = model.framer
        self.template = template
        llama_cpp.llama_backend_init()
        weights = llama_cpp.llama_model_load_from_file(bytes(file), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = 2048
        options.n_ubatch = 1024 if model.config.is_encoder_decoder else 512
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = flash
        self.context = llama_cpp.llama_init_from_model(weights, options)
        self.batch = llama_cpp.llama_batch_init(2048, 0, 1)
        self.n_words = model.config.vocab_size
        self.held = []

    def _fill(self, tokens, start, n_logits):
        self.batch.n_tokens = len(tokens) - start
        for at, position in enumerate(range(start, len(tokens))):
            self.batch.token[at] = tokens[position]
            self.batch.pos[at] = position
            self.batch.n_seq_id[at] = 1
            self.batch.seq_id[at][0] = 0
            self.batch.logits[at] = position >= len(tokens) - n_logits

    def _next(self, tokens, n):
        """The log-probabilities of what follows each of the last `n` tokens."""
        kept = min(shared_length(self.held, tokens), len(tokens) - n)
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, kept, -1)
        self._fill(tokens, kept, n)
        assert self.api.llama_decode(self.context, self.batch) == 0
        self.held = tokens
        return log_softmax(
            np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (n, self.n_words)), 1
        )

    def _score_one(self, prompt):
        _, context, labels, source = self.framer.request(
            0, prompt, self.template.labels, self.template.answer_prefix
        )
        if source:
            self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)
            self._fill(source, 0, len(source))
            assert self.api.llama_encode(self.context, self.batch) == 0
            self.held = []
        likelihoods = []
        for label in labels:
            if self.held != context + label[:-1]:
                terms = self._next(context + label[:-1], len(label))
            likelihoods.append(terms[range(len(label)), label].sum())
        return likelihoods[1] - likelihoods[0]

    def score(self, prompts):
        self.held = []
        scores = {prompt: self._score_one(prompt) for prompt in sorted(prompts)}
        return [scores[prompt] for prompt in prompts]

    def write(self, prompt, n_tokens):
        self.held = []
        tokens = self.framer.tokens(prompt)
        for _ in range(n_tokens):
            tokens = [*tokens, int(self._next(tokens, 1).argmax())]
