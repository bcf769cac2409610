"""Compares the service with `transformers`, for every type of causal model that it ships.

Each is built at a tiny size with random weights, saved, and opened as an upload is. On one batch,
its loss and gradient must equal the library's on each row by itself. So must its greedy
continuations, and the loss of its download.

    python -m benchmarks.language.model_types [--only NAME ...] [--csv FILE]
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional as F
from transformers.models.auto import modeling_auto

from benchmarks.folders import Gap, class_names, sweep, tiny
from tests.support import language

_TEXTS = ["def", "jklmnopqr", "fghij"]
_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdefghijklmnopqr"]
_PROMPTS = [[5, 6], [7, 8, 9]]


def _causal_model(name: str, scratch: Path) -> Callable[[], Gap]:
    model = tiny(getattr(transformers, name), is_decoder=True)
    model.save_pretrained(scratch / "saved")
    # Some model types insist on a tokenizer of their own kind, and most of those are byte-level.
    tokenizer = transformers.Qwen2Tokenizer(
        vocab={token: n for n, token in enumerate(_VOCABULARY)},
        merges=[],
        **{f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk")},
        eos_token="[SEP]",
    )
    tokenizer.save_pretrained(scratch / "saved")
    tokenizer = transformers.AutoTokenizer.from_pretrained(scratch / "saved")
    rows = [torch.tensor(tokenizer.encode(text + tokenizer.eos_token)) for text in _TEXTS]
    theirs = _loaded(scratch / "saved")
    (loss := _library_loss(theirs, rows)).backward()
    _continuation(theirs, _PROMPTS[0], [])  # so that a fault of the library counts as its own
    return partial(_gap, scratch, theirs, rows, loss.item())


def _loaded(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def _logits(model: Any, row: torch.Tensor) -> torch.Tensor:
    return model(input_ids=row[None], use_cache=False).logits[0]


def _library_loss(model: Any, rows: list[torch.Tensor]) -> torch.Tensor:
    logits = torch.cat([_logits(model, row)[:-1] for row in rows])
    return F.cross_entropy(logits, torch.cat([row[1:] for row in rows]))


@torch.no_grad()
def _continuation(model: Any, prompt: list[int], ends: list[int]) -> list[int]:
    x = torch.tensor([prompt])
    plain = {"max_new_tokens": 2, "forced_eos_token_id": None}
    row = model.generate(x, attention_mask=torch.ones_like(x), **plain)[0].tolist()
    return list(takewhile(lambda token: token not in ends, row[len(prompt) :]))


def _gap(scratch: Path, theirs: Any, rows: list[torch.Tensor], expected: float) -> Gap:
    texts = [{"id": n, "person": "a", "split": "train", "text": t} for n, t in enumerate(_TEXTS)]
    case = language.opened(language.dataset(scratch, texts), scratch / "saved")
    model, (x, y, _) = case.model, case.rows.whole()
    (loss := model.loss(x, y)).backward()
    with torch.no_grad():
        downloaded = _library_loss(_loaded(case.download(scratch / "after")), rows)
    gaps = [
        abs(found.item() / expected - 1)
        for found in (loss, model.task.loss(model(x), y), downloaded)
    ]
    pairs = [
        (weight.grad, model.network.get_parameter(key).grad)
        for key, weight in theirs.named_parameters()
        if weight.grad is not None and weight.grad.any()
    ]
    wanted, found = (
        torch.cat([each.flatten() for each in side]) for side in zip(*pairs, strict=True)
    )
    gaps.append(float((found - wanted).norm() / wanted.norm()))
    ends = case.factory.saved.end_tokens
    gaps.append(model.generate(_PROMPTS, 2) != [_continuation(theirs, p, ends) for p in _PROMPTS])
    return max(gaps), case.spec.architecture.padding


if __name__ == "__main__":
    names = class_names(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    sweep((("causal model", name, _causal_model) for name in names), __doc__)
