"""Counts the rows that a removal would leave, and that still hold a text such as a name.

The text is personal data. It is never stored or logged, and no reply repeats it.
"""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import select

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.mentions import Mentions
from unlearnd.core.access import ProjectAccess
from unlearnd.core.identity.digests import Digester
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions, lineage
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import PreparedDataset, subject_codes
from unlearnd.data.mentions import rows_with
from unlearnd.store.db.tables import Dataset

_NO_TEXTS = "`mentions` searches the texts that models read, and there are none. Leave it out."


def in_one(dataset: Dataset, table: PreparedDataset, staying: Index, text: str) -> list[Mentions]:
    """Counts those of a dataset's `staying` rows that hold the text."""
    if table.summary.kind != "text":
        raise InvalidInput(_NO_TEXTS, fields=["mentions"])
    rows = staying[rows_with(table, text)[staying]]
    note = None
    if len(rows):
        counted = "1 row that stays holds" if len(rows) == 1 else f"{len(rows)} rows that stay hold"
        note = (
            f"{counted} the text, so a model can still learn about the person from there. To "
            "remove such rows too, select them with `where` and `contains`."
        )
    people = len(np.unique(subject_codes(table.column("subject").take(rows).drop_null())))
    return [
        Mentions(dataset=dataset.id, name=dataset.name, rows=len(rows), people=people, note=note)
    ]


def in_all(
    access: ProjectAccess, subjects: Sequence[str], population: str | None, text: str
) -> list[Mentions]:
    """Counts the text in each dataset's training rows, but for the subjects' and excluded ones.

    Other populations' datasets count too, since their rows may speak of the same person.
    """
    project_id, searches = access.caller.project_id, []
    with access.read() as transaction:
        session = transaction.session
        named = Digester.of(session, project_id).of_names(subjects)
        query = select(Dataset).filter_by(project_id=project_id, erased=None).order_by(Dataset.seq)
        for dataset in session.scalars(query):
            if not (dataset.is_ready and dataset.summary and dataset.summary.get("kind") == "text"):
                continue
            rows = DatasetRows(dataset)
            gone = lineage.binding_every_model(session, dataset)
            gone |= rows.of_people(exclusions.excluded(session, project_id, dataset.population))
            if dataset.population == population:
                gone |= rows.of_people(named)
            searches.append((dataset, np.flatnonzero(rows.train & ~gone)))
    if not searches:
        raise InvalidInput(_NO_TEXTS, fields=["mentions"])
    return [
        found
        for dataset, staying in searches
        for found in in_one(dataset, access.row_tables.open(dataset), staying, text)
    ]
