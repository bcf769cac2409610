"""Indexes the people of datasets from before schema 0009, and reopens what was closed too soon."""

import logging
from itertools import groupby, product

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.core.identity import populations, respelling
from unlearnd.core.identity.digests import Digester, Digests, distinct_in, load
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions
from unlearnd.core.ledger.changes import reopen_for_rows
from unlearnd.core.models.datasets import PeopleIndex
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.names import fold
from unlearnd.data.people import person_id
from unlearnd.store import Store, catalog
from unlearnd.store.artifacts.errors import Damaged
from unlearnd.store.db.tables import Dataset, Project, SubjectRequest

log = logging.getLogger(__name__)


def index_people(store: Store) -> None:
    """Gives older datasets the digests of `person_id`s, and followers their rows' subjects.

    It runs after the exposures are written: an older attestation covers only the spellings that
    were excluded then.
    """
    older = select(Dataset).filter_by(near_digests=None, erased=None).order_by(Dataset.seq)
    older = older.where(Dataset.subject_digests.is_not(None))
    with store.database.read() as session:
        projects = {dataset.project_id for dataset in session.scalars(older)}
    for project_id in projects:
        with store.database.write() as session:
            catalog.hold(session, project_id, alone=True)
            datasets = session.scalars(older.filter_by(project_id=project_id)).all()
            changes = [_join_populations(session, project_id)]
            changes += [_index(store, session, dataset) for dataset in datasets]
            if any(changes):
                for dataset in datasets:
                    dataset.warnings = exclusions.dataset_warnings(session, dataset)
                reopen_for_rows(session, project_id, datasets)
                session.execute(update(Project).filter_by(id=project_id).values(advanced_to=0))


def _join_populations(session: Session, project_id: str) -> bool:
    """Makes one population of those whose names now match. Tells whether there were any."""
    first: dict[str, str] = {}
    names = populations.ever_used(session, project_id)
    for name in names:
        if (same := first.setdefault(fold(name), name)) != name:
            populations.rename(session, project_id, name, same)
    return len(first) < len(names)


def _index(store: Store, session: Session, dataset: Dataset) -> bool:
    """Indexes one dataset, and tells whether anyone has more rows than before."""
    before = dataset.subject_digests
    if before and dataset.purged_digests and dataset.purged_owners is None:
        dataset.purged_owners = _owners_of_purged_ids(session, dataset)
    try:
        table = catalog.open_row_table(store.artifacts, dataset)
        by_position = dataset.numbering is not None
        index = PeopleIndex.of(session, store.artifacts, dataset, table, by_position)
    except Damaged as error:
        log.error("dataset %s: %s", dataset.id, error)
        return False
    if index.subjects and not before:
        rows = DatasetRows(dataset)
        dataset.gone_subjects = bytes(len(index.subjects) // rows.count * (rows.total - rows.count))
        dataset.population = index.linked_population
    has_changed = index.store_in(session, dataset) or index.subjects != before
    guessed = _guessed_spellings(Digester.of(session, dataset.project_id), table)
    return respelling.respell(session, dataset.project_id, guessed) or has_changed


def _guessed_spellings(digester: Digester, table: PreparedDataset) -> Digests:
    """Works like `respelling.pairs_of`, with usual ways to write each id that the dataset has.

    They find a request that purged one spelling, so that no dataset shows it, and left another.
    """
    cases = (str.lower, str.capitalize, str.title, str.upper)
    people = distinct_in(table.people)
    guesses = {padded: person for person in people for padded in (f" {person}", f"{person} ")}
    for person in (each for each in people if "@" in each):
        name, _, domain = person.partition("@")
        for first, second in product(cases, cases):
            if (
                person != (guess := f"{first(name)}@{second(domain)}")
                and person_id(guess) == person
            ):
                guesses[guess] = person
    columns = [digester.digests("subject", guesses), digester.digests("subject", guesses.values())]
    return np.stack(columns, axis=1)


def _owners_of_purged_ids(session: Session, dataset: Dataset) -> bytes:
    """Shares the ids that each purge took among the requested people whom it took.

    A purge listed its ids and then its subjects, in the order of the rows, each with its number of
    training rows. So this is exact for one person, and for people whose rows stood together.
    Otherwise a row may go to another person of the same purge.
    """
    requests = select(SubjectRequest.digests).filter_by(project_id=dataset.project_id)
    people = set(load(b"".join(session.scalars(requests))).tolist())
    pairs = load(dataset.purged_digests).reshape(-1, 2)
    found = []
    ids: list[list[int]] = []
    for are_people, group in groupby(pairs.tolist(), lambda pair: pair[0] in people):
        listed = list(group)
        if not are_people:
            ids = listed
            continue
        owners = [person for person, rows in listed for _ in range(rows)]
        left = len(owners)
        owners.append(listed[-1][0])  # for the held-out rows behind the last training row
        for id, is_trained_on in reversed(ids):
            if (left := left - is_trained_on) < 0:
                break
            found.append((id, 0, owners[left]))
    return np.array(found, pairs.dtype).tobytes()
