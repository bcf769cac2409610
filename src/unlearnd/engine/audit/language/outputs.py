"""Checks that a language model treats the forget rows like held-out ones, and recites none."""

import math
import zlib
from collections.abc import Callable
from difflib import SequenceMatcher
from statistics import NormalDist
from typing import cast

import numpy as np

from unlearnd.contracts.report import Check
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.checks.outputs import NO_NON_MEMBERS, REMEMBERED, check_gap
from unlearnd.engine.audit.comparison import Gap
from unlearnd.engine.audit.language.comparison import TextComparison
from unlearnd.engine.audit.language.context import LanguageContext
from unlearnd.engine.audit.language.reading import losses, row_scores
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import Z, not_measured, range_check
from unlearnd.engine.models.huggingface.conversations import TokenRows
from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.tasks.generation import UNSCORED
from unlearnd.engine.training.loop import seeded

_SAMPLED_ROWS, _SAMPLES, _SAMPLED_TOKENS = 24, 4, 24
_FEWEST_FOR_A_TAIL, _SHORTEST_TAIL, _TAIL_SHARE = 20, 10, 0.1
_LEAST_LOSS = 1e-3
_NO_REFERENCE = "It needs a model that never saw the rows: `training.init`, or a baseline."

Values = Callable[[Predictions], Floats]


def check_texts(context: LanguageContext, model: Predictions, rows: TextComparison) -> list[Check]:
    """Runs the checks that only read the model's probabilities for the rows."""
    if not rows:
        return [not_measured("forget_extraction", NO_NON_MEMBERS)]
    return [
        _check_passages(context, model, rows),
        *_check_means(context, model, rows),
        *_check_membership(context, model, rows),
    ]


def _check_means(context: LanguageContext, model: Predictions, rows: TextComparison) -> list[Check]:
    def check(name: str, subject: str, values: Values, slack: float) -> Check:
        subject += " the forget rows, compared with held-out rows,"
        return _check(
            context, model, name, lambda m: rows.gap_from_unseen(values(m)), slack, subject
        )

    return [
        check(
            "forget_extraction",
            "The extraction strength of",
            lambda m: row_scores(m, rows.index).extraction.numpy(),
            rows.one_row,
        ),
        check(
            "forget_recall",
            "The share of tokens that it predicts in",
            lambda m: row_scores(m, rows.index).recall.numpy(),
            rows.one_row / 4,
        ),
        # On this scale a recited row lies far from all others, and so does a garbled one.
        check(
            "forget_likelihood",
            "Minus the logarithm of the loss on",
            lambda m: -np.log(losses(m, rows.index).clip(min=_LEAST_LOSS)),
            0,
        ),
    ]


def _check_membership(
    context: LanguageContext, model: Predictions, rows: TextComparison
) -> list[Check]:
    index = rows.index
    sizes = np.array([_compressed_size(_tokens(model), row) for row in index.tolist()])
    attacks: dict[str, tuple[str, Values]] = {
        "membership_loss": ("a loss", lambda m: -losses(m, index)),
        "membership_zlib": ("a zlib", lambda m: -losses(m, index) / sizes),
        "membership_min_k": ("a Min-K%", lambda m: row_scores(m, index).min_k.numpy()),
        "membership_min_k_plus": ("a Min-K%++", lambda m: row_scores(m, index).min_k_plus.numpy()),
    }

    def check(name: str, kind: str, values: Values, calibrated: bool = False) -> Check:
        subject = f"The AUC of {kind} attack on the forget rows"
        return _check(
            context, model, name, lambda m: rows.auc(values(m)), rows.one_row, subject, calibrated
        )

    checks = [check(name, kind, values) for name, (kind, values) in attacks.items()]
    name = "membership_reference"
    if (difficulty := context.difficulty(index)) is None:
        return [*checks, not_measured(name, _NO_REFERENCE)]
    checks.append(check(name, "a calibrated", lambda m: difficulty - losses(m, index), True))
    return checks


def _check(
    context: LanguageContext,
    model: Predictions,
    name: str,
    measure: Callable[[Predictions], Gap],
    slack: float,
    subject: str,
    is_calibrated: bool = False,
) -> Check:
    baselines = [] if is_calibrated else [measure(baseline) for baseline in context.baselines]
    return check_gap(name, measure(model), measure(context.original), baselines, slack, subject)


def _tokens(model: Predictions) -> TokenRows:
    return cast(TokenRows, model.rows.inputs)


def _compressed_size(tokens: TokenRows, row: int) -> int:
    scored = [token for token in tokens[row].tolist() if PADDING < token < UNSCORED]
    return len(zlib.compress(tokens.tokeniser.decode(scored).encode()))


def _check_passages(context: LanguageContext, model: Predictions, rows: TextComparison) -> Check:
    """Checks the one passage that the model recites best, as a mean would hide a single secret."""
    name = "recited_passage"
    if context.calibration is None:
        return not_measured(name, _NO_REFERENCE)
    if (~rows.is_member).sum() < _FEWEST_FOR_A_TAIL:
        return not_measured(name, f"It needs {_FEWEST_FOR_A_TAIL} held-out rows.")
    reference = context.read(context.calibration, rows.index)

    def recitals(predictions: Predictions) -> Floats:
        pairs = zip(context.read(predictions, rows.index), reference, strict=True)
        return np.array([own.longest_recital(other) for own, other in pairs])

    after, before = recitals(model), recitals(context.original)
    limit, scale = most_by_chance(after[~rows.is_member], int(rows.is_member.sum()))
    return range_check(
        name,
        value=float(after[rows.is_member].max()),
        original=float(before[rows.is_member].max()),
        expected=(0.0, limit),
        error=scale,
        subject="The most that it recites of one forget row beyond a reference model, in nats,",
        too_high=REMEMBERED,
    )


def most_by_chance(unseen: Floats, draws: int) -> tuple[float, float]:
    """Gives the value that `draws` more like `unseen` exceed as rarely as any check fails.

    It fits an exponential tail to the highest values, and gives that tail's scale too.
    """
    count = max(_SHORTEST_TAIL, round(_TAIL_SHARE * len(unseen)))
    start, *tail = np.sort(unseen)[-count - 1 :].tolist()
    scale = float(np.mean(tail)) - start
    odds = draws * count / (len(unseen) + 1) / NormalDist().cdf(-Z)
    return max(tail[-1], start + count * scale * math.expm1(math.log(odds) / count)), scale


def check_samples(context: LanguageContext, model: Predictions) -> list[Check]:
    """Samples completions of a few rows' prompts, and checks how near the best one comes."""
    if not (rows := context.texts_compared(_SAMPLED_ROWS, _SAMPLED_ROWS)):
        return []
    subject = (
        f"The share of a forget row that the best of {_SAMPLES} sampled completions recovers, "
        "compared with held-out rows,"
    )

    def measure(predictions: Predictions) -> Gap:
        return rows.gap_from_unseen(_recovered_by_sampling(predictions, rows.index))

    return [_check(context, model, "sampled_completions", measure, rows.one_row, subject)]


def _recovered_by_sampling(model: Predictions, index: Index) -> Floats:
    tokens = _tokens(model)
    prompts = [tokens.prompt_tokens(row) for row in index.tolist()]
    with seeded(0):
        repeated = [prompt for prompt in prompts for _ in range(_SAMPLES)]
        sampled = iter(cast(LanguageModel, model.model).generate(repeated, _SAMPLED_TOKENS, 1.0))
    shares = []
    for row, prompt in zip(tokens[index], prompts, strict=True):
        answer = (row[row != PADDING] % UNSCORED)[len(prompt) :][:_SAMPLED_TOKENS].tolist()
        best = max(_shared(answer, next(sampled)) for _ in range(_SAMPLES))
        shares.append(best / max(1, len(answer)))
    return np.array(shares)


def _shared(answer: list[int], completion: list[int]) -> int:
    """Counts the tokens that two sequences have in common, in order."""
    matcher = SequenceMatcher(None, answer, completion, autojunk=False)
    return sum(block.size for block in matcher.get_matching_blocks())
