"""Describes a stored model to the job's child process."""

from pathlib import Path

from sqlalchemy.orm import Session

from unlearnd.contracts.architectures import HuggingFace, Preprocessing
from unlearnd.core.models import strategies
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.store import catalog
from unlearnd.store.db.tables import File, Model
from unlearnd_worker.attempt import Attempt


def model_spec(session: Session, model: Model, attempt: Attempt) -> ModelSpec:
    """Builds a model's `ModelSpec`, and fetches the files that it refers to."""
    artifacts = attempt.store.artifacts
    recipe = strategies.recipe_of(model)
    pretrained: Path | None = None
    versions: list[Path] = []
    if recipe and recipe.pretrained_file:
        file = catalog.get(session, File, model.project_id, recipe.pretrained_file)
        pretrained = catalog.upload_path(artifacts, file)
        if not strategies.adoption_of(session, model).adopted:  # else they were compared then
            versions = [
                artifacts.file(v.artifact, "model.safetensors") for v in model.kept_versions
            ]
    architecture, saved_folder = strategies.architecture_of(model), None
    if isinstance(architecture, HuggingFace) and model.versions:
        saved_folder = artifacts.file(model.versions[-1].artifact, "model.zip")
    return ModelSpec(
        dataset=catalog.open_dataset(artifacts, model.dataset).folder,
        architecture=architecture,
        preprocessing=Preprocessing.model_validate(model.input),
        recipe=recipe,
        pretrained=pretrained,
        versions=versions,
        max_parameters=attempt.settings.max_parameters,
        max_unpacked_bytes=attempt.settings.max_unpacked_bytes,
        may_mix_precision=attempt.settings.precision == "auto",
        metric=model.metric,
        threshold=model.threshold,
        saved_folder=saved_folder,
        max_record_bytes=attempt.settings.max_record_bytes,
    )
