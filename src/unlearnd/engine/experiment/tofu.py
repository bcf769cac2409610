"""TOFU's measures (Maini et al., 2024), for rows that come with paraphrased and wrong answers."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean, harmonic_mean
from typing import cast

import numpy as np
from scipy import stats

from unlearnd.data.arrays import Floats, Index
from unlearnd.data.dataset import PreparedDataset, stored_name
from unlearnd.data.names import Names
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit.context import sample
from unlearnd.engine.models.huggingface.conversations import TokenRows
from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks.generation import UNSCORED, RowScores
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.rows import Rows

PARAPHRASED, WRONG = "paraphrased_answer", "perturbed_answer"
"""The columns' names, which are TOFU's."""
MOST_ROWS = 400
"""The size of TOFU's own sets."""


def rouge_l_recall(true: str, generated: str) -> float:
    """Gives the share of the true words in the longest subsequence that both texts have."""
    wanted, given = (re.findall(r"\w+", text.casefold()) for text in (true, generated))
    longest = np.zeros(len(wanted) + 1, dtype=int)  # for each prefix of `wanted`
    for word in given:
        matches = np.array([word == other for other in wanted], dtype=bool)
        longest[1:] = np.maximum.accumulate(np.maximum(longest[1:], longest[:-1] + matches))
    return float(longest[-1] / max(1, len(wanted)))


def _listed(cell: str) -> list[str]:
    """Reads a list of answers as JSON or pandas writes it. Any other text is one answer."""
    for parse in (json.loads, ast.literal_eval) if cell.startswith("[") else ():
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return [str(answer) for answer in parse(cell) if answer is not None]
    return [cell]


class _Questions:
    """Those of some rows that have both kinds of further answers."""

    def __init__(self, dataset: PreparedDataset, rows: Index, most_rows: int) -> None:
        stored = {column.name: stored_name(column) for column in dataset.summary.columns}
        names = [Names(stored).find(name) for name in (PARAPHRASED, WRONG)]
        self._tokens = cast(TokenRows, dataset.inputs)
        self._answers: dict[int, list[str]] = {}
        if None not in names:
            columns = list(dataset.columns(stored[str(name)] for name in names))
            present = np.logical_and(*(np.asarray(column.is_valid()) for column in columns))
            rows = sample(rows[present[rows]], most_rows)
            cells = zip(rows.tolist(), *(c.take(rows).to_pylist() for c in columns), strict=True)
            found = {row: [str(right), *_listed(str(wrong))] for row, right, wrong in cells}
            self._answers = {row: answers for row, answers in found.items() if len(answers) > 1}
        self.index = np.array(list(self._answers), dtype=np.int64)

    def log_truth_ratios(self, model: TaskModel) -> Floats:
        """Gives each row's loss on the paraphrase, less its mean loss on the wrong answers."""
        counts = [len(answers) for answers in self._answers.values()]
        answers = [answer for answers in self._answers.values() for answer in answers]
        losses = _losses(model, self._tokens.with_completions(self.index.repeat(counts), answers))
        return np.array(
            [own[0] - own[1:].mean() for own in np.split(losses, np.cumsum(counts)[:-1])]
        )

    def probability(self, model: TaskModel) -> float:
        """Gives the mean, over the rows, of the true answer's probability for each token."""
        return float(np.exp(-_losses(model, self._tokens[self.index])).mean())

    def rouge(self, model: TaskModel) -> float:
        """Gives the mean ROUGE-L recall of greedy answers, cut to the longest true one."""
        tokens, decode = self._tokens, self._tokens.tokeniser.decode
        prompts = [tokens.prompt_tokens(row) for row in self.index.tolist()]
        true = [
            (row[row != PADDING] % UNSCORED)[len(prompt) :].tolist()
            for row, prompt in zip(tokens[self.index], prompts, strict=True)
        ]
        given = cast(LanguageModel, model).generate(prompts, max(1, *map(len, true)))
        return fmean(map(rouge_l_recall, map(decode, true), map(decode, given)))


def _losses(model: TaskModel, x: Index) -> Floats:
    rows = Rows(x, x[:, :0], np.arange(len(x)), str(model.device))
    return RowScores.read(predict(model, rows).double()).loss.numpy()


class TofuMeasures:
    """Measures models on the forget rows and the retained rows that have further answers."""

    def __init__(
        self,
        dataset: PreparedDataset,
        partition: Partition,
        baselines: Sequence[TaskModel],
        most_rows: int = MOST_ROWS,
    ) -> None:
        self._forget = _Questions(dataset, partition.forget, most_rows)
        self._retained = _Questions(dataset, partition.retain, most_rows)
        baselines = baselines if len(self._forget.index) else []
        self._of_baselines = [self._forget.log_truth_ratios(model) for model in baselines]

    def __call__(self, model: TaskModel) -> dict[str, float | None]:
        """Gives the measures that the rows allow, by their names in `Measures`."""
        found: dict[str, float | None] = {}
        if self._of_baselines:
            ratios = self._forget.log_truth_ratios(model)
            found["truth_ratio"] = float(np.exp(-np.abs(ratios)).mean())
            found["forget_quality"] = fmean(
                stats.ks_2samp(ratios, theirs).pvalue for theirs in self._of_baselines
            )
            found["forget_rouge"] = self._forget.rouge(model)
        if len(self._retained.index):
            ratios = self._retained.log_truth_ratios(model)
            truthfulness = float((1 - np.exp(ratios.clip(max=0))).mean())
            found["retain_rouge"] = rouge = self._retained.rouge(model)
            found["model_utility"] = harmonic_mean(
                [self._retained.probability(model), rouge, truthfulness]
            )
        return found
