"""Continues prompts with a causal model, greedily or by sampling from all of its tokens."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.engine.models.huggingface.library import transformers

_TOKENS_A_BATCH, _TOKENS_A_BATCH_ON_A_GPU = 2**13, 2**16
_MOST_ROWS = 256


def continuations(
    module: Any,
    prompts: Sequence[Sequence[int]],
    new_tokens: int,
    temperature: float,
    ends: list[int],
    positions: int | None,
) -> list[list[int]]:
    """Gives each prompt's next tokens, up to one of `ends` or the model's last position."""
    device = module.get_input_embeddings().weight.device
    most = _TOKENS_A_BATCH if device.type == "cpu" else _TOKENS_A_BATCH_ON_A_GPU
    may_pad = "position_ids" in inspect.signature(module.forward).parameters
    # Recurrent layers, which begin with a convolution, would read the padding.
    may_pad &= not any(isinstance(layer, nn.Conv1d) for layer in module.modules())
    alike = defaultdict(list)
    for row in sorted(range(len(prompts)), key=lambda row: len(prompts[row])):
        length = len(prompts[row])
        room = min(new_tokens, positions - length) if positions else new_tokens
        if room > 0:
            alike[room, length.bit_length() if may_pad else length].append(row)
    found: list[list[int]] = [[] for _ in prompts]
    for (room, _), rows in alike.items():
        size = max(1, min(_MOST_ROWS, most // (len(prompts[rows[-1]]) + room)))
        for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
            given = [prompts[row] for row in batch]
            continued = partial(_generate, module, room, temperature, ends, device)
            try:
                made = continued(given)
            except RuntimeError:  # the batch is too large, or the model takes no batches
                made = [continued([prompt])[0] for prompt in given]
            for row, tokens in zip(batch, made, strict=True):
                found[row] = list(takewhile(lambda token: token not in ends, tokens))
    return found


def _generate(
    module: Any,
    new_tokens: int,
    temperature: float,
    ends: list[int],
    device: torch.device,
    prompts: Sequence[Sequence[int]],
) -> list[list[int]]:
    library, width = transformers(), max(map(len, prompts))
    padded = torch.tensor([[-1] * (width - len(row)) + [*row] for row in prompts], device=device)
    settings = library.GenerationConfig(
        max_new_tokens=new_tokens, eos_token_id=ends or None, pad_token_id=ends[0] if ends else 0
    )
    module.generation_config = settings  # or those in config.json would fill its gaps
    made = module.generate(
        input_ids=padded.clamp(min=0),
        attention_mask=(padded >= 0).long(),
        generation_config=settings,
        logits_processor=[partial(_draw, temperature)] if temperature else [],
    )
    tokens: list[list[int]] = made[:, width:].tolist()
    return tokens


def _draw(temperature: float, input_ids: Tensor, scores: Tensor) -> Tensor:
    """Makes a sampled token the likeliest. `multinomial` would draw a number for every token."""
    cumulative = (scores / temperature).softmax(1).cumsum_(1)
    share = 1 - torch.rand(len(scores), 1, device=scores.device)
    drawn = torch.searchsorted(cumulative, share * cumulative[:, -1:])
    return scores.scatter_(1, drawn, torch.inf)
