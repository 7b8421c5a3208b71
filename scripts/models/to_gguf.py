"""Download GPT-2 or a SmolLM2 instruct model, and write it as an 8-bit GGUF file, without torch.

usage: to_gguf.py OWNER/MODEL OUT.gguf
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

# GPT-2 has no chat template, and SmolLM2's silently ignores tools, so the file gets ours.
TEMPLATE = Path(__file__).with_name("tools.jinja")
Q8 = gguf.GGMLQuantizationType.Q8_0

Tensors = Iterator[tuple[str, np.ndarray]]


def convert(model: str, out: Path) -> None:
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(snapshot_download(model, allow_patterns=files))
    config = json.loads((folder / "config.json").read_bytes())
    add_model = {"gpt2": add_gpt2, "llama": add_smollm}[config["model_type"]]
    writer = gguf.GGUFWriter(unfinished := out.with_suffix(".part"), config["model_type"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    add_model(writer, config, read_tensors(folder / "model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(out)


def add_gpt2(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> None:
    writer.add_tokenizer_pre("gpt-2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, weights in tensors:
        if name.endswith(".attn.bias"):  # This is the causal mask, which ggml makes itself.
            continue
        if name.startswith("h."):  # GPT-2's layers store their matrices transposed.
            weights = np.ascontiguousarray(weights.T)
        add_tensor(writer, names, name, weights)


def add_smollm(writer: gguf.GGUFWriter, config: dict, tensors: Tensors) -> None:
    writer.add_tokenizer_pre("smollm")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in tensors:
        if heads := rotary_heads.get(name.split(".")[-2]):  # ggml interleaves the two halves of each head
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        add_tensor(writer, names, name, weights)


def add_tokenizer(writer: gguf.GGUFWriter, config: dict, tokenizer: dict) -> None:
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE.read_text())


def add_tensor(writer: gguf.GGUFWriter, names: gguf.TensorNameMap, name: str, weights: np.ndarray) -> None:
    ggml_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if weights.ndim == 1:
        writer.add_tensor(ggml_name, weights)
    else:
        writer.add_tensor(ggml_name, gguf.quants.quantize(weights, Q8), raw_dtype=Q8)


def read_tensors(file: Path) -> Tensors:
    """Read a safetensors file as float32. The safetensors library cannot convert bfloat16 for numpy."""
    raw = np.asarray(np.memmap(file, mode="r"))
    header_end = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:header_end].tobytes())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        start, end = (header_end + offset for offset in tensor["data_offsets"])
        data = raw[start:end]
        if tensor["dtype"] == "BF16":
            data = data.view("<u2").astype("<u4") << 16
        elif tensor["dtype"] != "F32":
            sys.exit(f"{file}: {name} is {tensor['dtype']}, and only BF16 and F32 can be read.")
        yield name, data.view("<f4").reshape(tensor["shape"])


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
