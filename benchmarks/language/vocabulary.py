"""Cuts a pretrained model's vocabulary to a corpus's, so that it trains several times faster.

In a small language model, most of the work goes into the logits of tokens that never occur.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def save_with_cut_vocabulary(name: str, texts: Sequence[str], folder: Path) -> int:
    """Saves a model with a byte-level BPE tokenizer in float32, and gives its vocabulary's size.

    `texts` are split into the same tokens as before. Other texts may be split into smaller ones.
    For a chat model, pass the rows as its template renders them.
    """
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.save_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_text())
    bpe, added = saved["model"], saved["added_tokens"]
    needed = {token for text in texts for token in tokenizer.tokenize(text)}
    needed |= {token for token in bpe["vocab"] if len(token) == 1}
    needed |= {token["content"] for token in added}
    for left, right in reversed(bpe["merges"]):  # a token's parts are merged before it
        if left + right in needed:
            needed |= {left, right}
    kept = sorted(tokenizer.convert_tokens_to_ids(list(needed)))
    new_id = {old: new for new, old in enumerate(kept)}

    bpe["vocab"] = {token: new_id[old] for token, old in bpe["vocab"].items() if old in new_id}
    bpe["merges"] = [pair for pair in bpe["merges"] if "".join(pair) in needed]
    for token in added:
        token["id"] = new_id[token["id"]]
    (folder / "tokenizer.json").write_text(json.dumps(saved))

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            table[: len(kept)] = table[kept]
    model.resize_token_embeddings(len(kept))
    for config in (model.config, model.generation_config):
        for setting in ("bos_token_id", "eos_token_id", "pad_token_id"):
            setattr(config, setting, new_id.get(getattr(config, setting, None)))
    model.save_pretrained(folder)
    return len(kept)
