"""Download a SmolLM2 instruct model and write it as an 8-bit GGUF file, without torch.

usage: to_gguf.py SIZE OUT.gguf
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

# The model's own chat template silently ignores tools, so the file gets ours instead.
TEMPLATE = Path(__file__).with_name("tools.jinja")
Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(size: str, out: Path) -> None:
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=files))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(unfinished := out.with_suffix(".part"), "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    add_weights(writer, config, folder / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(out)


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer: gguf.GGUFWriter, config: dict, tokenizer: dict) -> None:
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE.read_text())


def add_weights(writer: gguf.GGUFWriter, config: dict, file: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in read_tensors(file):
        if heads := rotary_heads.get(name.split(".")[-2]):  # ggml interleaves the two halves of each head
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        ggml_name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(ggml_name, weights)
        else:
            writer.add_tensor(ggml_name, gguf.quants.quantize(weights, Q8), raw_dtype=Q8)


def read_tensors(file: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Read a safetensors file as float32. The safetensors library cannot convert bfloat16 for numpy."""
    raw = np.asarray(np.memmap(file, mode="r"))
    header_end = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:header_end].tobytes())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        if tensor["dtype"] != "BF16":
            sys.exit(f"{file}: {name} is {tensor['dtype']}, and only BF16 can be read.")
        start, end = (header_end + offset for offset in tensor["data_offsets"])
        yield name, (raw[start:end].view("<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
