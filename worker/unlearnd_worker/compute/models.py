"""Makes a model's first version."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from unlearnd.contracts.base import Metric
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.graph import Graph
from unlearnd.data.arrays import union
from unlearnd.data.class_outputs import with_class_outputs
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.encoding import encoding_warnings
from unlearnd.data.ingest.archives import check_unpacked_size
from unlearnd.data.selection.partition import Partition, partition_rows
from unlearnd.engine.audit.context import measured_retain
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.strategy_search import train_first
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.engine.models.checkpoints.bundles import fingerprint_of_bundle, is_bundle
from unlearnd.engine.models.checkpoints.fingerprints import fingerprint
from unlearnd.engine.models.checkpoints.folder import check_tar_size, is_saved_folder
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.checkpoints.uploads import review_upload
from unlearnd.engine.models.defaults import with_input_defaults, with_ties
from unlearnd.engine.models.ensembles import first_member
from unlearnd.engine.models.inspection import anatomy_of
from unlearnd.engine.models.loading import check_sizes, open_model, refuse_as_pretrained
from unlearnd.engine.models.offsets import with_offsets
from unlearnd.engine.models.recipe_fit import check_frozen_stayed
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.results import ModelPrepared
from unlearnd.engine.strategies.dispatch import check_strategy, train_by_strategy
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.device import open_on_device
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.uploads.classes import check_class_order
from unlearnd.engine.uploads.orientation import with_orientation
from unlearnd.engine.uploads.outputs import check_outputs
from unlearnd_worker.compute.recipe_check import check_recipe
from unlearnd_worker.compute.strategies import states_with_outputs, training_of
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.models import Fingerprint, PrepareModel, SurveyModel


def _completed(
    spec: ModelSpec, left_out: list[bytes], upload: Path | None
) -> tuple[ModelSpec, PreparedDataset, Partition]:
    """Checks a model's size, and fills in its input's defaults from the rows that stay."""
    check_sizes(spec, upload)
    stored = PreparedDataset(spec.dataset)
    partition = partition_rows(stored, forgotten=(forgotten := union(left_out, len(stored))))
    spec = with_input_defaults(spec, upload is not None, stored.train & ~partition.excluded)
    if outputs := spec.preprocessing.class_outputs:
        partition = partition_rows(with_class_outputs(stored, outputs), forgotten=forgotten)
    return spec, stored, partition


@compute.register
def inspect_untrained(payload: SurveyModel, workspace: Workspace) -> Anatomy:
    """Describes a network before it is trained."""
    spec, _, partition = _completed(payload.model, payload.left_out, None)
    data, factory = open_on_device(spec, workspace.device)
    return anatomy_of(
        factory.blank(), UnlearningInputs.of(factory, data, partition).retain.example()
    )


@compute.register
def prepare(payload: PrepareModel, workspace: Workspace) -> ModelPrepared:
    """Loads or trains a model, measures its accuracy, and saves it as the first version."""
    spec, upload = replace(payload.model, saved_folder=payload.checkpoint), payload.checkpoint
    key = payload.weights_key
    spec, stored, partition = _completed(spec, payload.left_out, upload)
    as_asked, doubts = spec, list[str]()
    if upload is not None:
        spec, doubts = with_orientation(spec, upload, key, partition.excluded, workspace.device)
    data, factory = open_on_device(spec, workspace.device)
    if upload is not None:
        spec = with_ties(spec, factory, upload, key)
    state = cache(lambda: factory.load(upload, key)[0].network.state_dict() if upload else {})
    spec = replace(
        spec, architecture=with_offsets(spec.architecture, data, partition.retain, state)
    )
    factory = replace(factory, architecture=spec.architecture)
    fitted = upload is None and payload.model.preprocessing.columns is None
    warnings = _about_the_description(spec, stored, fitted) + doubts
    warnings += data.review((~partition.excluded).nonzero()[0])
    is_huggingface = factory.saved is not None
    adapter = factory.saved.adapter if factory.saved else None
    if upload is not None and adapter is None:
        warnings += review_upload(upload, is_huggingface=is_huggingface, weights_key=key)
    if spec.pretrained is not None:
        warnings += review_upload(spec.pretrained, is_huggingface=is_huggingface, is_init=True)
    inputs, seconds, trained = UnlearningInputs.of(factory, data, partition), None, None
    training = payload.strategy and training_of(
        payload.strategy, spec, workspace, data, partition, inputs
    )
    if upload is not None:
        classifier, layout = factory.load(upload, key)
        _compare_with_the_owner(payload, as_asked, classifier, data)
        warnings += layout.warnings
        refuse_as_pretrained(spec, [] if adapter else [upload], key)
        if factory.recipe:  # one that cannot start should show now, not at the first deletion
            check_frozen_stayed(factory.recipe, factory.fresh(), classifier)
        if training:
            check_strategy(training)
    else:
        workspace.stages.begin("training")
        began = time.perf_counter()
        if training:
            may_fit = payload.strategy and payload.strategy.may_fit
            trained = train_first(training, data) if may_fit else train_by_strategy(training)
            classifier = trained.model
        else:
            classifier = train_from_start(inputs, payload.seed, workspace.stages)
        seconds, layout = (
            time.perf_counter() - began,
            CheckpointLayout.of_a_new(first_member(classifier)),
        )

    workspace.stages.begin("evaluating")
    predictions = Predictions(classifier, inputs.retain, trained.logits if trained else None)
    weights = workspace.save_version(
        predictions, layout, data, partition, workspace.stages, reference=True
    )
    if upload is not None and payload.model.preprocessing.class_outputs is None:
        check_class_order(predictions, partition.retain, stored.summary)
    warnings += _about_the_fit(data, predictions, partition, weights.by_split.train)
    anatomy = anatomy_of(first_member(classifier), inputs.retain.example())
    prepared = ModelPrepared(
        weights, warnings, seconds, spec.architecture, spec.preprocessing, anatomy
    )
    if adapter:
        prepared = replace(prepared, lora=adapter.lora)
    if not (training and trained):
        found = check_recipe(payload, workspace, data, factory, classifier)
        return replace(prepared, recipe_check=found)
    use = trained.use(training, "adopted")
    return replace(
        prepared,
        warnings=warnings + trained.warnings,
        strategy=use,
        states=states_with_outputs(training, predictions, weights.sha256, use),
    )


def _compare_with_the_owner(
    payload: PrepareModel, spec: ModelSpec, model: TaskModel, data: PreparedDataset
) -> None:
    """Checks any `owner_outputs`, on the rows as the request has them read.

    A client cannot know which orientation or padding the service is going to find.
    """
    asked, found = (getattr(s.architecture, "padding", None) for s in (payload.model, spec))
    if payload.owner_outputs is None or (
        data.summary.kind == "text" and asked != found == "max_length"
    ):
        return
    if model.preprocessing.orientation != spec.preprocessing.orientation:
        with suppress(InvalidInput):
            check_outputs(model, spec.architecture, data, payload.owner_outputs)
            return
        data, _ = open_model(spec, "cpu")
    check_outputs(model, spec.architecture, data, payload.owner_outputs)


def _about_the_description(spec: ModelSpec, data: PreparedDataset, fitted: bool) -> list[str]:
    columns = spec.preprocessing.columns
    warnings = encoding_warnings(data, columns) if columns and not fitted else []
    if isinstance(spec.architecture, Graph) and (kept := spec.architecture.kept_buffers):
        warnings.append(
            f"No method changes the buffers {some(kept)}, so whatever they hold of the data stays, "
            "and retraining counts as `empirical`. Register a constant with persistent=False."
        )
    return warnings


def _about_the_fit(
    data: PreparedDataset, model: Predictions, partition: Partition, measured: float | None
) -> list[str]:
    """Warns of a model that does hardly better on its training rows than guessing."""
    assert measured is not None
    task = model.model.task

    def measure(metric: Metric) -> float:
        if metric == task.usual_metric:
            return measured
        return float(model.utility(measured_retain(partition), metric).mean())

    return list(filter(None, [task.misfit(data.targets[data.train], measure)]))


@compute.register
def fingerprints(payload: Fingerprint, workspace: Workspace) -> list[bytes]:
    """Gives each file's fingerprint. That of an unreadable file is empty: its job says why."""
    found = []
    for file in payload.files:
        try:
            check_unpacked_size(file, payload.max_unpacked_bytes)
            check_tar_size(file, payload.max_unpacked_bytes)
            if is_bundle(file) and (payload.for_a_trainer or not is_saved_folder(file)):
                found.append(fingerprint_of_bundle(file, workspace.output)[0])
            else:
                found.append(fingerprint(file))
        except InvalidInput:
            found.append(b"")
    return found
