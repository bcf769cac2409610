"""Runs a text classifier on a batch, so that each row gets what it would get by itself.

A batch is one tensor of integers. Each row holds a text's tokens, and then `PADDING`. Rows that
users tokenised themselves have no `PADDING`, and are padded with the model's own token.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.engine.models.length_groups import group_overhead, length_groups

PADDING = -1
TYPE_STEP = 2**24
"""If the tokenizer gives token types, (type + 1) times this is added to each token's id."""


@dataclass(frozen=True)
class TokenRunner:
    """Pads a batch and calls the model. By default it pads on the right, to the longest text."""

    alone: bool = False
    """Whether each row is run by itself, because any padding would change its outputs."""
    left: bool = False
    width: int | None = None
    """A fixed length to pad to."""
    fill: int | None = None
    """The token to pad with, if it is not the model's `pad_token_id`."""
    borrowed_padding: bool = False
    """Whether the folder names no `pad_token_id`, so that the model's is a real token."""

    def __call__(self, module: Any, x: Tensor) -> Tensor:
        """Gives the logits."""
        return torch.cat([self._run(module, part) for part in (x.split(1) if self.alone else [x])])

    def groups(self, module: Any, x: Tensor) -> list[list[int]]:
        """Divides a batch's rows into the groups that take the least work, if each is a call."""
        if self.alone:
            return [[row] for row in range(len(x))]
        if self.width:
            return [list(range(len(x)))]
        lengths = _extents(module.config.get_text_config(), x)[2]
        return length_groups(lengths.flatten().tolist(), group_overhead(x.device))

    def padded(self, module: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        """Lays a batch out as one call takes it, and tells which of its places hold no padding."""
        is_text, present, lengths = _extents(module.config.get_text_config(), x)
        width = self.width or int(lengths.max().clamp(min=1))
        x = F.pad(x, (0, width - x.shape[1]), value=PADDING)
        present = F.pad(present, (0, width - present.shape[1]))
        if self.left:
            order = (torch.arange(width, device=x.device) + lengths * is_text) % width
            x, present = x.gather(1, order), present.gather(1, order)
        return x, present

    def _run(self, module: Any, x: Tensor) -> Tensor:
        config = module.config.get_text_config()
        x, present = self.padded(module, x)
        inputs = {"attention_mask": present.long()}
        if x.max() >= TYPE_STEP:
            inputs["token_type_ids"] = (x // TYPE_STEP - 1).clamp(min=0)
        tokens = x % TYPE_STEP
        with self._own_padding(config, tokens[present]):
            fill = config.pad_token_id if self.fill is None else self.fill
            tokens = _with_ends(module, tokens.where(x != PADDING, fill))
            logits: Tensor = module(tokens, **inputs, return_dict=True).logits
        return logits

    @contextmanager
    def _own_padding(self, config: Any, tokens: Tensor) -> Iterator[None]:
        """Borrows another token while a text holds the borrowed one, which a decoder would skip."""
        usual = config.pad_token_id
        if self.borrowed_padding and (tokens == usual).any():
            config.pad_token_id = min(
                set(range(config.vocab_size)) - set(tokens.tolist()) or [usual]
            )
        try:
            yield
        finally:
            config.pad_token_id = usual


def _extents(config: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Tells which rows are texts, which places hold no padding, and how long each row is."""
    is_text = (x == PADDING).any(dim=1, keepdim=True)
    present = (x != PADDING) & ((x != config.pad_token_id) | is_text)
    lengths = (present * torch.arange(1, x.shape[1] + 1, device=x.device)).amax(1, True)
    return is_text, present, lengths


def end_token(module: Any) -> int | None:
    """Gives the token at which a model such as BART or T5 classifies; `None` for other models.

    Such a model needs equally many of them in every row of a batch.
    """
    reads_it = hasattr(module, "classification_head") and module.config.is_encoder_decoder
    return int(module.config.eos_token_id) if reads_it else None


def _with_ends(module: Any, tokens: Tensor) -> Tensor:
    """Gives end tokens to the made-up rows that the engine tries a model on, or fills in."""
    if (end := end_token(module)) is None:
        return tokens
    counts = (tokens == end).sum(1, keepdim=True)
    from_the_end = torch.arange(tokens.shape[1], 0, -1, device=tokens.device)
    return tokens.masked_fill((counts == 0) & (from_the_end <= counts.max().clamp(min=1)), end)
