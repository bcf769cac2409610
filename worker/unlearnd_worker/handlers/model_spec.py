"""Describes a stored model to the job's child process."""

from pathlib import Path
from typing import cast

from sqlalchemy.orm import Session

from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.contracts.base import Metric
from unlearnd.core.ledger.recording import Start
from unlearnd.core.models import adapters, fingerprints, replay, strategies
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import WEIGHTS_FILE
from unlearnd.store.db.tables import File, Model
from unlearnd_worker.attempt import Attempt


def model_spec(session: Session, model: Model, attempt: Attempt, start: Start | None) -> ModelSpec:
    """Builds a model's `ModelSpec`, and fetches the files that it refers to.

    Without a `start` that it may train from, the model counts as having no recipe.
    """
    artifacts = attempt.store.artifacts
    recipe = strategies.recipe_of(model) if start else None
    trainer = strategies.trainer_of(model) if start else None
    architecture = strategies.architecture_of(model)
    is_folder = isinstance(architecture, HuggingFace)
    pretrained = saved_folder = None
    versions: list[Path] = []
    if start and start.substitute:
        artifact = replay.artifact_of(start.substitute)
        has_folder = "model.zip" in artifacts.expected_names(artifact)
        pretrained = artifacts.file(artifact, "model.zip" if has_folder else WEIGHTS_FILE)
        # The keys of saved states hash `init`, so none that began from other weights is used.
        # Nor is it what the owner's optimiser found, so the frozen layers may differ.
        replayed = {"init": f"stage_{start.substitute.seq}", "trained_weights": None}
        recipe = recipe and recipe.model_copy(update=replayed)
    elif start and start.file:
        init = catalog.get(session, File, model.project_id, start.file)
        pretrained = catalog.upload_path(artifacts, init)
        if recipe and not strategies.adoption_of(session, model).adopted:  # else compared then
            alike = fingerprints.versions_like(session, model, init)
            versions = [artifacts.file(version.artifact, WEIGHTS_FILE) for version in alike]
    if is_folder and model.kept_versions:
        saved_folder = artifacts.folder_settings(model.kept_versions[-1].artifact)
    base = None
    if file_id := adapters.base_of(session, model):
        base = catalog.upload_path(artifacts, catalog.get(session, File, model.project_id, file_id))
    return ModelSpec(
        dataset=catalog.open_dataset(artifacts, model.dataset).folder,
        architecture=architecture,
        preprocessing=Preprocessing.model_validate(model.input),
        recipe=recipe,
        pretrained=None if trainer else pretrained,
        versions=versions,
        max_parameters=attempt.settings.max_parameters,
        max_unpacked_bytes=attempt.settings.max_unpacked_bytes,
        may_mix_precision=attempt.settings.precision == "auto",
        metric=cast(Metric, model.metric),
        trainer=trainer,
        trainer_start=pretrained if trainer else None,
        threshold=model.threshold,
        saved_folder=saved_folder,
        base=base,
        max_record_bytes=attempt.settings.max_record_bytes,
    )
