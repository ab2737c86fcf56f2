"""A real llama.cpp server, holding a Llama-shaped checkpoint in float32."""

import json
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import transformers


def convert(name, file):
    net = transformers.AutoModelForCausalLM.from_pretrained(name)
    config, tokenizer = net.config, transformers.AutoTokenizer.from_pretrained(name)
    writer = gguf.GGUFWriter(file, config.model_type, use_temp_file=True)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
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

    width = config.hidden_size // config.num_attention_heads
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in net.named_parameters():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbours, and transformers halves.
            weight = weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), weight.detach().float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(name, folder, port, *flags):
    """The address and the process of a server for `name`, once it is ready."""
    file, url = Path(folder, "model.gguf"), f"http://127.0.0.1:{port}"
    if not file.exists():
        convert(name, file)
    command = ["llama-server", "--model", file, "--host", "127.0.0.1", "--port", str(port), *flags]
    with Path(folder, "log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        for _ in range(3000):
            with suppress(httpx.TransportError):
                if httpx.get(f"{url}/health").is_success:
                    break
            with suppress(subprocess.TimeoutExpired):
                assert server.wait(0.1) is None, Path(folder, "log").read_text()
        yield url, server
    finally:
        server.kill()
        server.wait()
