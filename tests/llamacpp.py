"""Checkpoints in llama.cpp's format, and real servers that hold one."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import transformers


def _describe_t5(writer, config):
    writer.add_context_length(2048)
    writer.add_feed_forward_length(config.d_ff)
    writer.add_decoder_block_count(config.num_decoder_layers)
    writer.add_key_length(config.d_kv)
    writer.add_value_length(config.d_kv)
    writer.add_layer_norm_rms_eps(config.layer_norm_epsilon)
    writer.add_relative_attn_buckets_count(config.relative_attention_num_buckets)
    writer.add_decoder_start_token_id(config.decoder_start_token_id)
    writer.add_tokenizer_model("none")  # It is given token ids.
    writer.add_vocab_size(config.vocab_size)


def _describe_llama(writer, config, tokenizer):
    writer.add_context_length(config.max_position_embeddings)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if config.model_type == "llama" else "llama-bpe")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    kinds = [gguf.TokenType.NORMAL, gguf.TokenType.CONTROL]
    writer.add_token_types([kinds[n in tokenizer.added_tokens_decoder] for n in range(config.vocab_size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def convert(name, file, precision="F32"):
    """Write a Llama-shaped or T5 checkpoint as GGUF, with its matrices in `precision`."""
    config = transformers.AutoConfig.from_pretrained(name)
    is_t5 = config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    writer = gguf.GGUFWriter(file, config.model_type, use_temp_file=True)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if is_t5:
        _describe_t5(writer, config)
    else:
        _describe_llama(writer, config, transformers.AutoTokenizer.from_pretrained(name))

    width = config.hidden_size // config.num_attention_heads
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH.T5 if is_t5 else gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers
    )
    for key, weight in kind.from_pretrained(name).named_parameters():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, and transformers halves.
            weight = weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        if own_name := names.get_name(key, try_suffixes=(".weight",)):
            is_matrix = weight.ndim == 2 and "relative_attention_bias" not in key
            stored = gguf.GGMLQuantizationType[precision if is_matrix else "F32"]
            writer.add_tensor(
                own_name, gguf.quantize(weight.detach().float().numpy(), stored), raw_dtype=stored
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def _running(command, ready_url, folder, environment=None):
    """A server's process, once it answers."""
    log = Path(folder, "log")
    with log.open("w") as file:
        server = subprocess.Popen(command, stdout=file, stderr=file, env=environment, start_new_session=True)
    try:
        for _ in range(3000):
            with suppress(httpx.TransportError):
                if httpx.get(ready_url).is_success:
                    break
            with suppress(subprocess.TimeoutExpired):
                assert server.wait(0.1) is None, log.read_text()
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # Ollama runs a model in a process of its own.
        server.wait()


@contextmanager
def llama_server(name, folder, port, *flags):
    """The address and the process of a llama.cpp server for `name`."""
    url = f"http://127.0.0.1:{port}"
    convert(name, file := Path(folder, "model.gguf"))
    command = ["llama-server", "--model", file, "--host", "127.0.0.1", "--port", str(port), *flags]
    with _running(command, f"{url}/health", folder) as server:
        yield url, server


@contextmanager
def ollama_server(name, folder, port, system):
    """`MODEL@URL` for `name` on an Ollama server, with its files in `folder` and its cloud features off."""
    url = f"http://127.0.0.1:{port}"
    convert(name, Path(folder, "model.gguf"))
    Path(folder, "Modelfile").write_text(f"FROM ./model.gguf\nSYSTEM {system}\n")
    own = {"HOME": str(folder), "OLLAMA_MODELS": str(Path(folder, "models")), "OLLAMA_HOST": url}
    environment = os.environ | own | {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "4096"}
    with _running(["ollama", "serve"], url, folder, environment):
        subprocess.run(
            ["ollama", "create", "small"], cwd=folder, env=environment, check=True, capture_output=True
        )
        yield f"small@{url}/v1"
