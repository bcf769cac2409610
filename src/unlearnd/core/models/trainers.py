"""Tells which trainers a project has, and which of its jobs wait for one."""

from collections import Counter

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.trainers import Trainer
from unlearnd.settings import Settings
from unlearnd.store.db.tables import Job, Model, Project
from unlearnd.store.queue import offers


def of_project(session: Session, settings: Settings, project_id: str) -> list[Trainer]:
    """Lists, by name, the project's trainers in this process's file and those of its workers."""
    project = session.scalars(select(Project.name).filter_by(id=project_id)).one()
    offered = offers.to_project(session, project_id)
    digests = {name: entry.command_sha256 for name, entry in settings.trainers_of(project).items()}
    digests |= {offer.trainer: offer.command_sha256 for offer in offered}
    workers = Counter(offer.trainer for offer in offered)
    return [
        Trainer(name=name, command_sha256=digests[name], workers=workers[name])
        for name in sorted(digests)
    ]


def require_known(session: Session, settings: Settings, project_id: str, name: str) -> None:
    """Raises `InvalidInput` unless the project has this trainer."""
    known = [trainer.name for trainer in of_project(session, settings, project_id)]
    if name not in known:
        raise InvalidInput(
            f"This project has no trainer {name!r}. It has {some(known, 20) or 'none'}. The "
            "operator names each, with its `projects`, in the file UNLEARND_TRAINERS.",
            code="unknown_trainer",
            fields=["training.trainer"],
        )


def name_in(model: Model) -> str | None:
    """Returns the name of a model's trainer, if it has one."""
    return (model.training or {}).get("trainer")


def awaited_by(session: Session, job: Job) -> str | None:
    """Returns the trainer that a queued job or its parts need, if no running worker has it."""
    own = select(Job.trainer).where(or_(Job.id == job.id, Job.part_of == job.id))
    needed = session.scalar(own.where(Job.status == "queued", Job.trainer.is_not(None)).limit(1))
    if needed and all(o.trainer != needed for o in offers.to_project(session, job.project_id)):
        return needed
    return None


def forget_needs(session: Session, model: Model) -> None:
    """Lets any worker claim a model's queued jobs again, since its `training` has changed."""
    queued = update(Job).filter_by(model_id=model.id, status="queued")
    session.execute(queued.values(trainer=None), execution_options={"synchronize_session": False})
