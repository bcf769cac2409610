"""Reads how a language model scores each token of some rows."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.tasks.generation import RowScores, token_scores
from unlearnd.engine.training.inference import batch_outputs
from unlearnd.engine.training.loop import no_progress


class TokenReading(NamedTuple):
    """What a model makes of one row's scored tokens."""

    log_probabilities: NDArray[np.float32]
    is_likeliest: NDArray[np.bool_]

    def longest_recital(self, reference: "TokenReading") -> float:
        """Gives the most that the model knows beyond `reference` in one passage, in nats.

        A passage is a run of tokens that greedy decoding would continue correctly.
        """
        passages = np.cumsum(~self.is_likeliest)[self.is_likeliest]
        gains = (self.log_probabilities - reference.log_probabilities)[self.is_likeliest]
        return float(np.bincount(passages, gains).max(initial=0))


def row_scores(model: Predictions, index: Index) -> RowScores:
    """Gives the rows' scores, which `Predictions` caches."""
    return RowScores.read(model.logits(index).double())


def losses(model: Predictions, index: Index) -> Floats:
    """Gives each row's mean loss."""
    return row_scores(model, index).loss.numpy()


class Readings:
    """Caches one model's `TokenReading` of each row that was asked for."""

    def __init__(self) -> None:
        self._rows: dict[int, TokenReading] = {}

    def of(self, model: Predictions, index: Index) -> list[TokenReading]:
        """Reads the rows. That caches their scores too, so calling it first saves a pass."""
        missing = np.array(list(compress(index, [row not in self._rows for row in index])), int)
        done = 0
        batches = batch_outputs(model.model, model.rows.at(missing), no_progress, _read)
        for outputs, by_token in batches if len(missing) else ():
            if not outputs.isfinite().all():
                raise Diverged("The model diverged: its outputs are not finite. Lower `lr`.")
            rows = missing[done : (done := done + len(outputs))]
            model.keep(rows, outputs)
            counts = RowScores.read(outputs).tokens.long().tolist()
            for row, own in zip(rows.tolist(), torch.split(by_token, counts), strict=True):
                self._rows[row] = TokenReading(own[:, 0].numpy().copy(), own[:, 2].numpy() > 0)
        return [self._rows[row] for row in index.tolist()]


def _read(model: LanguageModel, x: Tensor) -> Sequence[Tensor]:
    by_token, rows = model.by_token(x, lambda logits, tokens, _: token_scores(logits, tokens))
    return RowScores.of(by_token, rows, len(x)).outputs().cpu(), by_token.cpu()
