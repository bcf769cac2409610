"""`layered`: lower layers stay pretrained or learn from a core; upper layers learn from all."""

import time
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from unlearnd.contracts.strategies import Layered
from unlearnd.data.arrays import Index
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.models.memory import take_over
from unlearnd.engine.strategies.base import Trained, Training
from unlearnd.engine.strategies.layered.core import train_core
from unlearnd.engine.strategies.layered.feature_files import Features
from unlearnd.engine.strategies.layered.features import cached_features
from unlearnd.engine.strategies.layered.linear import fit_linear
from unlearnd.engine.strategies.layered.plan import LayerPlan, plan_for
from unlearnd.engine.strategies.layered.trunk import LOWER, Trunk
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import OnStep, portion, seeded, steps_for
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.splitter import Splitter
from unlearnd.engine.training.top import fit_top

_FEWEST_STEPS = 200  # a few epochs of a small dataset teach nothing
_ROWS_A_BATCH = 1024


def train_layered(training: Training, settings: Layered) -> Trained:
    """Trains the lower layers unless they have a saved state, and then the top on all rows."""
    plan = plan_for(training, settings)
    model, states, on_step = with_head(training.blank()), training.states, training.on_step
    index = training.rows.index
    core = training.rows.at(index[training.assignment.group[index] < plan.core])
    trunk = Trunk(training, model, plan.core_from) if plan.core_from and len(core) else None

    began, features = time.perf_counter(), None
    _load_lower(training, model, plan, trunk, core, portion(on_step, 0, 0.4))
    if plan.reader is not None:
        lower, progress = states.current[LOWER].sha256, portion(on_step, 0.4, 0.8)
        features = cached_features(training, model, plan, trunk, lower, core, progress)
    states.charge(LOWER, time.perf_counter() - began - (trunk.seconds if trunk else 0))
    if trunk:
        trunk.finish()

    with seeded(training.seed_for("top")):
        _train_top(training, model, plan, features, core, portion(on_step, 0.8, 1))
    unused = training.finish(model)
    return Trained(
        model,
        plan.settings,
        retrained=[LOWER, "top"] if LOWER in states.written and len(core) else ["top"],
        warnings=_warnings(training, plan, core),
        unused_weights=unused,
        logits=partial(_logits, model, plan, features, training.rows) if features else None,
    )


def _load_lower(
    training: Training,
    model: Classifier,
    plan: LayerPlan,
    trunk: Trunk | None,
    core: Rows,
    on_step: OnStep,
) -> None:
    """Gives the model the weights of a training on the core alone."""
    # Earlier releases fine-tuned the core by the recipe as it stands, so their states differ.
    revision = ["few steps"] if training.fine_tunes_on(core) else []
    named = plan.settings.model_dump(include={"core_from", "core_epochs"}).items()
    states, key = training.states, training.key(core.index, training.rounded, *revision, *named)
    if not (weights := states.tensors(LOWER, key)):
        with seeded(training.seed_for(LOWER)):
            trained = training.inputs.factory.fresh()
            if len(core):
                train_core(training, with_head(trained), core, plan.core_epochs, trunk, on_step)
        training.round(trained)
        states.save(LOWER, trained.network.state_dict())
        states.add(LOWER, key, training.mask(core.index))
        # Read as a deletion will read them, since their alignment may change a product's rounding.
        weights = safetensors.torch.load_file(states.path(LOWER))
    take_over(model.network, weights)
    model.network.load_state_dict(weights)


def _train_top(
    training: Training,
    model: Classifier,
    plan: LayerPlan,
    features: Features | None,
    core: Rows,
    on_step: OnStep,
) -> None:
    rows = features.of(training.rows) if features else training.rows
    if plan.schedule is None:
        fit_linear(model, rows, on_step, is_fine_tuned=training.fine_tunes_on(core))
        return
    steps = max(_FEWEST_STEPS, steps_for(rows, plan.schedule.batch_size, plan.schedule.epochs))
    top = plan.top_of(model, training.rows) if features else model
    fit_top(model, plan.cut, top, rows, plan.schedule, steps, on_step)


@torch.no_grad()
def _logits(
    model: Classifier, plan: LayerPlan, features: Features, rows: Rows, index: Index
) -> Tensor:
    """Runs the top on cached features, and the whole network on rows that have none."""
    cached = torch.from_numpy(features.places[index] >= 0)
    batches = features.of(rows.at(index[cached.numpy()])).in_order(_ROWS_A_BATCH)
    top = partial(Splitter().map, plan.top_of(model, rows))
    parts = [top(batch.x).cpu() for batch in batches] if cached.any() else []
    if not cached.all():
        parts.append(predict(model, rows.at(index[~cached.numpy()])))
    return torch.cat(parts)[(~cached).argsort(stable=True).argsort()]


def _warnings(training: Training, plan: LayerPlan, core: Rows) -> list[str]:
    warnings, fix = [], "Raise `training.strategy.core`."
    if plan.core and not len(core):
        warnings.append(f"The core holds nobody, so the lower layers are untrained. {fix}")
    elif plan.core and (missing := training.classes_missing_from(core)):
        warnings.append(
            f"The core lacks {missing} of the classes, which only the top has learnt. {fix}"
        )
    if plan.reader is None:
        warnings.append(
            f"The features at {plan.cut.layer!r} cannot be cached row by row, so a deletion runs "
            "the lower layers in each step. Name a higher layer as `training.strategy.top`."
        )
    return warnings
