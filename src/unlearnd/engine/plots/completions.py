"""Lets a language model continue the prompts of a few forget rows."""

from collections.abc import Sequence

from unlearnd.contracts.plots import Completion
from unlearnd.data.arrays import Index
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.models.huggingface.conversations import TokenRows
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.plots.sides import rows_to_show

_NEW_TOKENS = 64


def sample_completions(
    context: AuditContext, model: TaskModel, requests: Sequence[Index] = ()
) -> list[Completion]:
    """Gives greedy completions. Each of the `requests`, given by its rows, gets some."""
    if not len(context.partition.forget):  # as in a retraining for rows that are purged already
        return []
    tokens = context.dataset.inputs
    assert isinstance(model, LanguageModel)
    assert isinstance(tokens, TokenRows)
    rows = rows_to_show(context.partition.forget, requests).tolist()
    prompts = list(map(tokens.prompt_tokens, rows))
    decode = tokens.tokeniser.decode
    return [
        Completion(row=row, prompt=decode(prompt), completion=decode(said))
        for row, prompt, said in zip(
            rows, prompts, model.generate(prompts, _NEW_TOKENS), strict=True
        )
    ]
