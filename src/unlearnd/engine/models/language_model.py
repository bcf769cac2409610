"""A causal language model: rows of tokens in, a few scores for each row out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from unlearnd.contracts.methods import BatchNormMode
from unlearnd.engine.models import work
from unlearnd.engine.models.causal import head
from unlearnd.engine.models.causal.body import (
    Body,
    ShortAttentionInFloat32,
    blocks_of,
    is_scored,
    recomputing_blocks,
)
from unlearnd.engine.models.causal.rounding import rounding
from unlearnd.engine.models.causal.sampling import continuations
from unlearnd.engine.models.huggingface.causal import SavedLanguageModel
from unlearnd.engine.models.precision import without_tf32
from unlearnd.engine.models.products import fast_products
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks.generation import RowScores, token_scores

Read = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes the float32 logits of some scored tokens, those tokens, and their places among the batch's
scored tokens. It gives an entry for each. A token's logits may be shifted by a constant."""

_LOGITS_IN_A_CACHE = 2**17
_PARTS_TO_KEEP = 4  # the logits of further parts are computed again in the backward pass


class LanguageModel(TaskModel):
    """A causal model of `transformers`, whole or as an adapter on its base.

    A batch is laid out as `GenerationDataset` gives it. Logits exist for a bounded number of its
    scored tokens at a time.
    """

    saved: SavedLanguageModel
    run: Body
    network: Any
    may_hold_unused_weights = False  # an expert that no sampled row reaches is still in use
    _has_a_plain_head = False

    def inspect(self, sample: Tensor) -> dict[str, object]:
        """Finds out whether the model changes its logits after the output layer."""
        with self.eval()._computing():
            return {"_has_a_plain_head": head.is_plain(self.network)}

    @property
    def blocks(self) -> int:
        """The number of transformer blocks."""
        return len(blocks_of(self.network))

    def start_training(self, batch_norm: BatchNormMode = "train", *, dropout: bool = True) -> None:
        """Enters training mode. Without `dropout`, steps keep their precision and checkpointing."""
        super().start_training(batch_norm)
        if not dropout:
            self.network.eval()

    def forward(self, x: Tensor) -> Tensor:
        """Gives each row's `RowScores`, without a gradient."""
        with torch.no_grad():
            scores, rows = self.by_token(x, _token_scores)
            return RowScores.of(scores, rows, len(x)).outputs()

    def batch_size(self, x: Tensor) -> int:
        """Counts the scored tokens."""
        return int(is_scored(x).sum())

    def trial_loss(self, x: Tensor) -> Tensor:
        """Gives the training loss, since the outputs have no gradient."""
        return self.loss(x, x)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        """Gives the mean cross-entropy of the batch's scored tokens, as `Trainer` has it."""
        x, balance = x.long(), None
        with self._computing():
            if self.training and self.saved.router_loss_weight:
                hidden, balance = self.run.with_router_loss(self.network, x)
            else:
                hidden = self.run(self.network, x)
        work.count_pass(hidden, len(x))
        tokens = x[:, 1:][is_scored(x)]
        if self._has_a_plain_head and torch.is_grad_enabled():
            size = head.tokens_a_part(self.network, x.device) * 4  # it holds them but once
            with self._autocast(self._in_bfloat16):
                loss = head.mean_loss(self.network.get_output_embeddings(), hidden, tokens, size)
        else:
            loss = self._read(hidden, tokens, _token_losses).sum() / max(1, len(tokens))
        return loss if balance is None else loss + self.saved.router_loss_weight * balance

    def by_token(self, x: Tensor, read: Read) -> tuple[Tensor, Tensor]:
        """Gives what `read` makes of each scored token, row by row, and each token's row."""
        x = x.long()
        with self._computing():
            hidden = self.run(self.network, x)
        work.count_pass(hidden, len(x))
        scored = is_scored(x)
        return self._read(hidden, x[:, 1:][scored], read), scored.nonzero()[:, 0]

    @torch.no_grad()
    def logits_at(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """Runs a batch, and gives the function from some scored tokens' places to their logits."""
        with self._computing():
            hidden = self.run(self.network, x.long())
        work.count_pass(hidden, len(x))
        logits_of = self._logits_of()
        return torch.no_grad()(lambda places: logits_of(hidden[places]))

    def row_losses(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Gives each row's summed negative log-likelihood, and its number of scored tokens."""
        losses, rows = self.by_token(x, _token_losses)
        return losses.new_zeros(len(x)).index_add(0, rows, losses), rows.bincount(minlength=len(x))

    def block_output(self, x: Tensor, block: int) -> tuple[Tensor, Tensor]:
        """Gives a block's output where it predicts each scored token, and each token's row."""
        x = x.long()
        with self._computing():
            output = self.run.block_output(self.network, x, blocks_of(self.network)[block])
        share = (block % self.blocks + 1) / self.blocks
        work.count_pass(output, round(share * len(x)))
        return output.float(), is_scored(x).nonzero()[:, 0]

    @torch.no_grad()
    def generate(
        self, prompts: Sequence[Sequence[int]], new_tokens: int, temperature: float = 0.0
    ) -> list[list[int]]:
        """Continues each prompt until an end token, which it leaves out. At 0 it is greedy.

        It ignores the folder's generation_config, and leaves the model in eval mode.
        """
        ends, positions = self.saved.end_tokens, self.saved.positions
        with self.eval()._computing():
            return continuations(self.network, prompts, new_tokens, temperature, ends, positions)

    def rounded(self, bits: int) -> AbstractContextManager[None]:
        """Gives a context in which the model computes as its release in so many bits would."""
        return rounding(self.network, bits)

    def _logits_of(self) -> Callable[[Tensor], Tensor]:
        """Gives the function from hidden states to float32 logits, in the present precision."""
        in_bfloat16 = self._in_bfloat16
        with self._autocast(in_bfloat16):
            if self._has_a_plain_head:
                logits_of = head.linear_logits(self.network.get_output_embeddings())
            else:
                logits_of = head.library_logits(self.network)

        def in_float32(states: Tensor) -> Tensor:
            with torch.autocast(
                states.device.type, torch.bfloat16, in_bfloat16, cache_enabled=False
            ):
                return logits_of(states).float()

        return in_float32

    def _read(self, hidden: Tensor, tokens: Tensor, read: Read) -> Tensor:
        logits_of = self._logits_of()

        def part(states: Tensor, true: Tensor, places: Tensor) -> Tensor:
            with torch.autocast(states.device.type, enabled=False):
                return read(logits_of(states), true, places)

        size = head.tokens_a_part(self.network, hidden.device)
        places = torch.arange(len(tokens), device=tokens.device)
        first, *others = zip(
            hidden.split(size), tokens.split(size), places.split(size), strict=True
        )
        if torch.is_grad_enabled():
            kept = [part(*given) for given in (first, *others[: _PARTS_TO_KEEP - 1])]
            again = partial(checkpoint, part, use_reentrant=False)
            return torch.cat([*kept, *(again(*given) for given in others[_PARTS_TO_KEEP - 1 :])])
        # Preallocated: small results kept between the parts' logits would fragment the heap.
        values = part(*first)
        whole = values.new_empty(len(tokens), *values.shape[1:])
        whole[:size] = values
        del values
        for given in others:
            whole[given[2]] = part(*given)
        return whole

    @property
    def _in_bfloat16(self) -> bool:
        asked = torch.is_autocast_enabled(self.device.type)
        return asked or (self.training and self.mixed_precision) or self.saved.has_a_bfloat16_base

    def _autocast(self, enabled: bool) -> AbstractContextManager[object]:
        """Its cache lets a batch's groups of rows share one rounding of the weights."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=True)

    @contextmanager
    def _precision(self, mixed: bool, exact: bool) -> Iterator[None]:
        """Computes the blocks in bfloat16 if `mixed`, and on a GPU without TF32 if `exact`."""
        is_gpu = self.mean.is_cuda
        attention = ShortAttentionInFloat32() if mixed and not is_gpu else nullcontext()
        with (
            self._autocast(mixed),
            attention if mixed else fast_products(),
            without_tf32() if exact and is_gpu else nullcontext(),
        ):
            yield

    @contextmanager
    def _computing(self) -> Iterator[None]:
        """Sets the precision of the blocks, and has them computed again if the recipe says so."""
        mixed = self._in_bfloat16
        precision = partial(self._precision, mixed and not self.run.in_float32, not mixed)
        again = self.gradient_checkpointing and torch.is_grad_enabled()
        with precision(), recomputing_blocks(self.network, precision) if again else nullcontext():
            yield


def _token_scores(logits: Tensor, tokens: Tensor, _: Tensor) -> Tensor:
    """Scoring takes many passes, so a CPU takes as many tokens at a time as its cache holds."""
    size = max(1, _LOGITS_IN_A_CACHE // logits.shape[1] if logits.is_cpu else len(logits))
    return torch.cat([*map(token_scores, logits.split(size), tokens.split(size))])


def _token_losses(logits: Tensor, tokens: Tensor, _: Tensor) -> Tensor:
    return F.cross_entropy(logits, tokens, reduction="none")
