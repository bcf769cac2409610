"""Chooses the cut, the core and the top's schedule, from the architecture and the recipe alone.

The network is tried on synthetic rows, so that the choice depends on nobody's data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.strategies import Layered, Top
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.models.dataflow import LayerCut, cut_named, input_of, trace
from unlearnd.engine.models.huggingface.tokens import end_token
from unlearnd.engine.models.products import fast_products
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.top import can_cache, run_top

Step = Callable[[Tensor], Tensor]
FeatureReader = Callable[[Classifier, Tensor], Tensor]

_CORE = 0.1
_TOP_COST = 0.02  # of a plain training's arithmetic
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 10
_BATCH_SIZE, _LR, _WEIGHT_DECAY = 256, 0.005, 0.05
_SAMPLE_ROWS = 5
_TOKENS_A_TEXT = 6
_OF_A_FINE_TUNING = {"options", "groups", "decay_biases_and_norms"}


@dataclass(frozen=True)
class LayerPlan:
    """How one kind of network is trained in layers."""

    core: float
    cut: LayerCut
    reader: FeatureReader | None
    """Gives a batch's features, from the network or a copy. None if they cannot be cached."""
    shape: tuple[int, ...]
    """The shape of one row's features, if they can be cached."""
    schedule: Recipe | None
    """None for a linear top, which is solved by L-BFGS."""
    core_from: LayerCut | None = None
    core_epochs: int | None = None

    def top_of(self, model: Classifier, rows: Rows) -> Step:
        """Gives the function from a batch of features to the model's logits."""
        if self.schedule is None:
            return partial(_run_output_layer, model)
        others = synthetic_rows(model, rows, 2 * _SAMPLE_ROWS)[_SAMPLE_ROWS:]
        return partial(run_top, model, self.cut.layer, others[:2])

    @property
    def settings(self) -> Layered:
        """The strategy's settings, with these choices filled in."""
        schedule = self.schedule.model_dump(include=set(Top.model_fields)) if self.schedule else {}
        return Layered(
            core=self.core,
            core_from=self.core_from.layer if self.core_from else None,
            core_epochs=self.core_epochs,
            top=Top(layer=self.cut.layer, **schedule),
        )


def plan_for(training: Training, settings: Layered) -> LayerPlan:
    """Fills in what `settings` leave open. Raises `InvalidInput` if the network has no such cut."""
    factory = training.inputs.factory

    def trial() -> LayerPlan:
        return plan_on(with_head(factory.drawn()), training.rows, training.recipe, settings)

    return factory.recall(trial, "plan", settings)


@torch.no_grad()
def plan_on(model: Classifier, rows: Rows, recipe: Recipe, settings: Layered) -> LayerPlan:
    """Works like `plan_for`, by trials of an untrained model."""
    sample, others = synthetic_rows(model, rows, 2 * _SAMPLE_ROWS).split(_SAMPLE_ROWS)
    is_pretrained, top = recipe.pretrained_file is not None, settings.top
    usual = 0.0 if is_pretrained and not settings.core_from else _CORE
    core = usual if settings.core is None else settings.core
    cuts = cuts_of(model, sample, recipe)
    if top.layer is not None:
        cut = _named(cuts, top.layer)
    else:
        cut = cuts[-1] if is_pretrained else _lowest_cheap(model, sample, cuts, recipe)

    core_from = None
    if settings.core_from:
        core_from = _start_of_the_core(model, rows, recipe, cuts, cut, settings.core_from)
    plan = partial(LayerPlan, core, cut, core_from=core_from, core_epochs=settings.core_epochs)

    has_schedule = top != Top(layer=top.layer)
    reader = None if has_schedule else _linear_input(model, cut, sample, recipe)
    if reader and _ignores_neighbours(partial(reader, model), sample, others):
        schedule = None
    else:
        schedule = _schedule(recipe, top, cut)
        reader = partial(_input_of, cut.layer) if caches_by_row(model, rows, cut) else None
    return plan(reader, tuple(reader(model, sample).shape[1:]) if reader else (), schedule)


def caches_by_row(model: Classifier, rows: Rows, cut: LayerCut) -> bool:
    """Tells whether the features at a cut can be computed once for each row, and kept."""
    sample, others = synthetic_rows(model, rows, 2 * _SAMPLE_ROWS).split(_SAMPLE_ROWS)
    return can_cache(model, cut, sample, others[:2]) and _ignores_neighbours(
        partial(input_of, model, cut.layer), sample, others
    )


def cuts_of(model: Classifier, sample: Tensor, recipe: Recipe) -> list[LayerCut]:
    """Lists the cuts that have weights below them, and weights to train above them."""
    flow, frozen = trace(model, sample), model.parameters_under(recipe.frozen)
    named = model.network.named_parameters()
    trained = {key for key, weight in named if weight not in frozen} - set(flow.unused)
    if not (cuts := [cut for cut in flow.cuts[1:] if trained - cut.lower]):
        raise InvalidInput(
            "`layered` needs a layer whose input carries all that the layers below it compute, and "
            "this network has none: it is a single layer, or its shortcuts or tied weights reach "
            "its output. Set `training.strategy` to `sisa`, which takes any network."
        )
    return cuts


def _named(cuts: list[LayerCut], layer: str) -> LayerCut:
    if found := cut_named(cuts, layer):
        return found
    raise InvalidInput(
        f"The network cannot be cut at {layer!r}. Leave `training.strategy.top` out, or name one "
        f"of {some([cut.layer for cut in reversed(cuts)])}."
    )


def may_have_a_trunk(model: Classifier, recipe: Recipe) -> bool:
    """Tells whether pretrained layers may stay below the core's, with their outputs kept."""
    return recipe.pretrained_file is not None and not model.reads_texts


def _start_of_the_core(
    model: Classifier, rows: Rows, recipe: Recipe, cuts: list[LayerCut], top: LayerCut, layer: str
) -> LayerCut:
    fix = "Leave `training.strategy.core_from` out"
    if not may_have_a_trunk(model, recipe):
        raise InvalidInput(
            "Only pretrained layers can lie below the core's, and not those of a text model, whose "
            f"outputs differ in length. {fix}."
        )
    below = [cut for cut in cuts if cut.lower < top.lower]
    if (found := cut_named(below, layer)) and caches_by_row(model, rows, found):
        return found
    usable = [cut.layer for cut in reversed(below) if caches_by_row(model, rows, cut)]
    others = f", or name one of {some(usable)}" if usable else ""
    raise InvalidInput(f"The core's layers cannot begin at {layer!r}. {fix}{others}.")


@torch.no_grad()
def _lowest_cheap(
    model: Classifier, sample: Tensor, cuts: list[LayerCut], recipe: Recipe
) -> LayerCut:
    """Takes all dense layers at the network's end, and as many below them as cost little."""
    chosen = cuts[-1]
    for cut in reversed(cuts[:-1]):
        is_cheap = cut.share * _FEWEST_EPOCHS <= _TOP_COST * recipe.epochs
        is_dense = input_of(model, cut.layer, sample).ndim == 2
        if not (is_dense or (is_cheap and can_cache(model, cut, sample, sample[:2]))):
            break
        chosen = cut
    return chosen


def _schedule(recipe: Recipe, top: Top, cut: LayerCut) -> Recipe:
    affordable = int(_TOP_COST * recipe.epochs / max(cut.share, 1e-9))
    most = min(_MOST_EPOCHS, int(recipe.epochs // 3))
    # A top may hold pretrained layers, which a high rate would undo.
    is_fine_tuned = recipe.pretrained_file is not None and cut.share > _TOP_COST
    own = recipe.with_schedule("one_cycle").model_dump(include=_OF_A_FINE_TUNING)
    return Recipe(
        **(own if is_fine_tuned else {}),
        optimizer=recipe.optimizer if is_fine_tuned else "adamw",
        lr=top.lr or (2 * recipe.lr if is_fine_tuned else _LR),
        epochs=top.epochs or max(_FEWEST_EPOCHS, min(affordable, most)),
        batch_size=top.batch_size or (recipe.batch_size if is_fine_tuned else _BATCH_SIZE),
        schedule="one_cycle",
        weight_decay=recipe.weight_decay if is_fine_tuned else _WEIGHT_DECAY,
        clip_grad_norm=recipe.clip_grad_norm,
        frozen=recipe.frozen,
    )


@torch.no_grad()
def _linear_input(
    model: Classifier, cut: LayerCut, sample: Tensor, recipe: Recipe
) -> FeatureReader | None:
    """Finds the features from which the output layer alone gives the logits, if it is the top."""
    layer = model.output_layer
    if cut.layer != model.output_path or type(layer) is not nn.Linear:
        return None
    if model.parameters_under(recipe.frozen) & set(layer.parameters()):
        return None

    def normalised(outputs: Tensor) -> Tensor:
        return outputs.log_softmax(1) if model.task.has_classes else outputs

    expected = normalised(model.eval()(sample))
    for reader in (partial(_input_of, cut.layer), _pooled_input):
        try:
            features = reader(model, sample)
        except (RuntimeError, ValueError):  # what follows the layer needs its real output
            continue
        if features.shape == (len(sample), layer.in_features):
            logits = normalised(_run_output_layer(model, features))
            if logits.shape == expected.shape and torch.allclose(logits, expected, atol=1e-5):
                return reader
    return None


def _input_of(layer: str, model: Classifier, x: Tensor) -> Tensor:
    return input_of(model, layer, x)


def _pooled_input(model: Classifier, x: Tensor) -> Tensor:
    """Skips the output layer. A decoder applies it to every token, and then picks one."""
    with model.output_layer.register_forward_hook(lambda _, inputs, __: inputs[0]):
        features: Tensor = model(x)
    return features


def _run_output_layer(model: Classifier, features: Tensor) -> Tensor:
    with fast_products():
        return model.task.shaped(model.output_layer(features))


@torch.no_grad()
def _ignores_neighbours(reader: Step, sample: Tensor, others: Tensor) -> bool:
    """Tells whether a row's features are the same, to the bit, beside other rows."""
    return torch.equal(reader(sample)[0], reader(torch.cat([sample[:1], others[1:]]))[0])


def synthetic_rows(model: Classifier, rows: Rows, count: int) -> Tensor:
    """Draws a batch in the shape of the dataset's rows, which depends on nobody's data."""
    like, random = rows.example(), torch.Generator().manual_seed(0)
    if model.reads_texts:
        drawn = any_token(model) + torch.randint(2, (count, _TOKENS_A_TEXT), generator=random)
    elif model.takes_tokens or not like.is_floating_point():
        drawn = torch.randint(2, (count, *like.shape[1:]), generator=random)
    else:
        drawn = torch.rand(count, *like.shape[1:], generator=random)
    return drawn.to(like)


def any_token(model: Classifier) -> int:
    """Gives a token of a text model that, like the next one, is not its padding or its end."""
    network: Any = model.network
    special = {network.config.get_text_config().pad_token_id, end_token(network)}
    return next(token for token in (3, 5, 7) if special.isdisjoint((token, token + 1)))
