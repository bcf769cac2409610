"""Keeps the latest check of a model's recipe, which counts only while the recipe stays."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.recipe_check import RecipeCheck
from unlearnd.core.models.baselines import recipe_key
from unlearnd.store.db.tables import Job, Model

TRAINED_HERE = RecipeCheck(status="passed", reason="The service trained the model by it.")


def keep(model: Model, job: Job, found: RecipeCheck | None = None) -> None:
    """Records what a job has found or, without `found`, that this trial will tell."""
    result = found.model_dump(include={"status", "reason"}) if found else {}
    model.recipe_check = {"recipe": recipe_key(model), "job": job.id, **result}


def of(session: Session, model: Model) -> RecipeCheck | None:
    """Tells whether the model's present recipe has been checked. None without a recipe."""
    if model.training is None or model.erased:
        return None
    stored = model.recipe_check
    if stored is None or stored["recipe"] != recipe_key(model):
        return RecipeCheck(reason="Check it with check-recipe.")
    if "status" in stored:
        return RecipeCheck(status=stored["status"], reason=stored["reason"], job=stored["job"])
    return _of_a_trial(session.scalars(select(Job).filter_by(id=stored["job"])).one())


def _of_a_trial(job: Job) -> RecipeCheck:
    if job.status in ("queued", "running"):
        return RecipeCheck(status="checking", reason="A trial is retraining it.", job=job.id)
    if job.verdict == "passed":
        return RecipeCheck(status="passed", reason="A trial gave as good a model.", job=job.id)
    if job.verdict == "failed" or job.status == "failed":
        reason = job.error or (job.report or {}).get("reason") or "A trial gave a worse model."
        return RecipeCheck(status="failed", reason=reason, job=job.id)
    return RecipeCheck(reason="Its trial ended without a verdict.", job=job.id)


def warnings_for(check: RecipeCheck | None) -> list[str]:
    """Warns of a recipe that has failed its check."""
    if check is None or check.status != "failed":
        return []
    return [f"The recipe does not reproduce the model. {check.reason}"]
