"""Groups datasets by whose ids their subjects are. A person's request binds a whole population."""

from collections.abc import Sequence

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store.artifacts.errors import UNMATCHED, Damaged
from unlearnd.store.db.tables import Dataset, Job, Model, SubjectRequest


def default_for(dataset: PreparedDataset, searched: str | None = None) -> str:
    """Returns the name of a dataset's subject column, or of the one that a pattern `searched`."""
    named = (column.name for column in dataset.summary.columns if column.role == "subject")
    return next(named, searched or "subject")


def of_project(session: Session, project_id: str) -> list[str]:
    """Returns the populations of a project's ready datasets, in order."""
    ready = select(Dataset.population).filter_by(project_id=project_id, erased=None)
    ready = ready.join(Dataset.job).where(Job.status == "succeeded")
    return sorted(filter(None, session.scalars(ready.distinct())))


def check(session: Session, project_id: str, named: str | None) -> None:
    """Refuses a name that no dataset or request has, since a slip would quietly match nobody.

    So would the people of an older dataset that was too damaged to be indexed.
    """
    stored = select(Dataset.job_id).filter_by(project_id=project_id, erased=None)
    unread = stored.where(Dataset.sha256.is_not(None), Dataset.subject_digests.is_(None))
    if key := session.scalar(select(Job.artifact).where(Job.id.in_(unread)).limit(1)):
        raise Damaged(key, UNMATCHED)
    if named is None or named in (known := of_project(session, project_id)) or not known:
        return
    used = select(SubjectRequest.seq).filter_by(project_id=project_id, population=named)
    if session.scalar(used.limit(1)) is None:
        raise InvalidInput(
            f"No dataset has the population {named!r}. Use one of {some(known)}.",
            code="unknown_population",
            fields=["population"],
        )


def choose(session: Session, project_id: str, named: str | None) -> str | None:
    """Returns a request's population: the one named, or else the project's only one, if any."""
    check(session, project_id, named)
    known = [named] if named else of_project(session, project_id)
    if len(known) > 1:
        raise InvalidInput(
            f"The project has the populations {some(known)}, and an id may mean another person in "
            "each. Name one in `population`, or give the same one to datasets that share ids.",
            code="population_needed",
            fields=["population"],
        )
    return known[0] if known else None


def assign(session: Session, dataset: Dataset, population: str) -> None:
    """Puts a ready dataset into a population.

    Requests that have none yet take it. So do those of the former one, if this was its last
    dataset: that is a renaming.
    """
    former, dataset.population = dataset.population, population
    requests = update(SubjectRequest).filter_by(project_id=dataset.project_id)
    session.execute(requests.filter_by(population=None).values(population=population))
    if former is not None and former not in of_project(session, dataset.project_id):
        for table in (SubjectRequest, Dataset):
            left = update(table).filter_by(project_id=dataset.project_id, population=former)
            session.execute(left.values(population=population))


def datasets_in(session: Session, project_id: str, population: str | None) -> Sequence[Dataset]:
    """Returns a population's datasets, including deleted and rejected ones."""
    query = select(Dataset).filter_by(project_id=project_id, population=population)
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
