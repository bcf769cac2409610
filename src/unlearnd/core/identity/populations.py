"""Groups datasets by whose ids their subjects are. A person's request binds a whole population."""

from collections.abc import Sequence

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session
from sqlalchemy.orm.interfaces import ORMOption

from unlearnd.contracts.errors import Conflict, InvalidInput, some
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.names import Names
from unlearnd.store.artifacts.errors import UNMATCHED, Damaged
from unlearnd.store.db.tables import Dataset, Job, Model, SubjectRequest


def default_for(dataset: PreparedDataset, searched: str | None = None) -> str:
    """Returns the name of a dataset's subject column, or of the one that a pattern `searched`."""
    first = (column for column in dataset.summary.columns if not column.subject_position)
    named = (column.name for column in first if column.role == "subject")
    return next(named, searched or "subject")


def of_project(session: Session, project_id: str) -> list[str]:
    """Returns the populations of a project's ready datasets, in order."""
    ready = select(Dataset.population).filter_by(project_id=project_id, erased=None)
    ready = ready.join(Dataset.job).where(Job.status == "succeeded")
    return sorted(filter(None, session.scalars(ready.distinct())))


def ever_used(session: Session, project_id: str) -> list[str]:
    """Returns the populations of a project's requests, and of its ready and deleted datasets."""
    datasets = select(Dataset.population).filter_by(project_id=project_id)
    datasets = datasets.join(Dataset.job).where(Job.status == "succeeded")
    requests = select(SubjectRequest.population).filter_by(project_id=project_id)
    return sorted(filter(None, session.scalars(datasets.union(requests))))


def _find(session: Session, project_id: str, named: str) -> str | None:
    """Returns a population's stored name. Names match as column names do."""
    in_use = Names(of_project(session, project_id)).find(named)
    return in_use or Names(ever_used(session, project_id)).find(named)


def resolve(session: Session, project_id: str, named: str | None) -> str | None:
    """Returns a population's stored name. It refuses one that no dataset or request has.

    A slip would quietly match nobody. So would the people of an older dataset that was too damaged
    to be indexed.
    """
    stored = select(Dataset.job_id).filter_by(project_id=project_id, erased=None)
    unread = stored.where(Dataset.sha256.is_not(None), Dataset.subject_digests.is_(None))
    if key := session.scalar(select(Job.artifact).where(Job.id.in_(unread)).limit(1)):
        raise Damaged(key, UNMATCHED)
    if named is None:
        return None
    found = _find(session, project_id, named)
    if found is None and (known := of_project(session, project_id)):
        raise InvalidInput(
            f"No dataset has the population {named!r}. Use one of {some(known)}.",
            code="unknown_population",
            fields=["population"],
        )
    return found or named


def choose(session: Session, project_id: str, named: str | None) -> str | None:
    """Returns a request's population: the one named, or else the project's only one, if any.

    Where no dataset is left, those of the deleted ones count, since weights may hold their people.
    """
    named = resolve(session, project_id, named)
    known = [named] if named else of_project(session, project_id) or ever_used(session, project_id)
    if len(known) > 1:
        raise InvalidInput(
            f"The project has the populations {some(known)}, and an id may mean another person in "
            "each. Name one in `population`, or give the same one to datasets that share ids.",
            code="population_needed",
            fields=["population"],
        )
    return known[0] if known else None


def assign(session: Session, dataset: Dataset, named: str) -> None:
    """Puts a new dataset into a population. Requests that have none yet take it."""
    dataset.population = _find(session, dataset.project_id, named) or named
    requests = update(SubjectRequest).filter_by(project_id=dataset.project_id, population=None)
    session.execute(requests.values(population=dataset.population))


def move(session: Session, dataset: Dataset, named: str, with_requests: bool | None) -> None:
    """Moves a ready dataset to a population. `with_requests` is as in `DatasetUpdate`."""
    existing = _find(session, dataset.project_id, named)
    target = existing or named
    former = dataset.left_population if target == dataset.population else dataset.population
    if former is None:
        return
    others = [d for d in datasets_in(session, dataset.project_id, former) if d is not dataset]
    in_use = [other.id for other in others if other.is_ready]
    if with_requests and in_use:
        raise Conflict(
            f"The requests of {former!r} still bind {some(in_use)}. Move those datasets first.",
            code="population_in_use",
        )
    is_back = target == dataset.left_population
    if with_requests is None:
        with_requests = not (existing or is_back or in_use or _had_others(session, dataset, others))
    dataset.population = target
    dataset.left_population = None if with_requests or is_back else former
    if with_requests:
        rename(session, dataset.project_id, former, target)


def _had_others(session: Session, dataset: Dataset, others: Sequence[Dataset]) -> bool:
    """Tells whether the requests of a dataset's population may have been meant for other data."""
    left = select(Dataset.seq).filter_by(
        project_id=dataset.project_id, left_population=dataset.population
    )
    unrelated = (other for other in others if other.link_root != dataset.link_root)
    return any(o.job.status == "succeeded" for o in unrelated) or session.scalar(left) is not None


def rename(session: Session, project_id: str, former: str, name: str) -> None:
    """Gives another name to the population of all its requests and datasets."""
    for table in (SubjectRequest, Dataset):
        own = update(table).filter_by(project_id=project_id, population=former)
        session.execute(own.values(population=name))


def left_behind(session: Session, dataset: Dataset) -> list[str]:
    """Warns of requests that bind no dataset any more, since this one has left their population."""
    former = dataset.left_population
    if former is None or former in of_project(session, dataset.project_id):
        return []
    requests = select(SubjectRequest.seq).filter_by(
        project_id=dataset.project_id, population=former
    )
    if session.scalar(requests.where(SubjectRequest.status != "withdrawn").limit(1)) is None:
        return []
    return [
        f"The requests of its former population {former!r} stayed there, and do not bind it. If "
        "they are about its people, set its population again with `with_requests`."
    ]


def datasets_in(
    session: Session, project_id: str, population: str | None, *options: ORMOption
) -> Sequence[Dataset]:
    """Returns a population's datasets, including deleted and rejected ones."""
    query = select(Dataset).filter_by(project_id=project_id, population=population)
    query = query.options(*options)
    return session.scalars(query.order_by(Dataset.seq)).all() if population else []


def models_on(session: Session, datasets: Sequence[Dataset]) -> Sequence[Model]:
    """Returns the models on these datasets, including deleted and rejected ones."""
    query = select(Model).where(Model.dataset_id.in_([dataset.id for dataset in datasets]))
    return session.scalars(query.order_by(Model.seq)).all()


def requests_binding(dataset: Dataset) -> Select[SubjectRequest]:
    """Selects the requests of a dataset's population that are not withdrawn."""
    return (
        select(SubjectRequest)
        .filter_by(project_id=dataset.project_id, population=dataset.population)
        .where(SubjectRequest.population.is_not(None), SubjectRequest.status != "withdrawn")
        .order_by(SubjectRequest.seq)
    )
