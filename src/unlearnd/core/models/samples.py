"""Gives a model's owner a few of its dataset's rows, to compute their own outputs on."""

import base64
import math

import numpy as np
from sqlalchemy.orm import Session

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.samples import Sample
from unlearnd.core.access import ProjectAccess
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions, lineage
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.encoding import encoded, plain_columns
from unlearnd.data.rotation import as_stored
from unlearnd.store import catalog
from unlearnd.store.db.tables import Dataset

_MOST_ROWS, _FEWEST_ROWS = 16, 2
_MOST_VALUES, _MOST_OUTPUTS = 2**20, 2**16


def sample_of(access: ProjectAccess, id: str, steps: Preprocessing) -> Sample:
    """Reads the rows as a model with this `input` does, up to its steps on tensors."""
    with access.read() as transaction:
        dataset = transaction.get_ready(Dataset, id)
        data = catalog.open_dataset(access.store.artifacts, dataset)
        rows = _chosen_rows(transaction.session, dataset, data)
    with access.write() as transaction:  # rows leave the service, beyond a purge's reach
        transaction.record("dataset.sampled", dataset, rows=len(rows))
    ids = data.column("id").take(rows).to_pylist()
    if data.summary.kind == "text":
        parts = (data.texts(rows, part) for part in range(data.texts_a_row))
        return Sample(ids=ids, texts=list(map(list, zip(*parts, strict=True))))
    if data.summary.kind == "table":
        data = encoded(data, steps.columns or plain_columns(data))
    values = (as_stored(data) if steps.orientation == "stored" else data).inputs[rows]
    dtype = {"u": "uint8", "i": "int64", "f": "float64"}[values.dtype.kind]
    content = base64.b64encode(values.astype(np.dtype(dtype).newbyteorder("<")).tobytes())
    return Sample(ids=ids, values=content.decode(), dtype=dtype, shape=list(values.shape))


def _chosen_rows(session: Session, dataset: Dataset, data: PreparedDataset) -> Index:
    """Chooses fixed rows, so that no series of calls reads more of the dataset."""
    summary, rows = data.summary, DatasetRows(dataset)
    fitting = min(
        _MOST_VALUES // max(1, math.prod(summary.input_shape)),
        _MOST_OUTPUTS // max(1, len(summary.classes or ())),
    )
    trained = np.flatnonzero(rows.train)
    places = np.linspace(0, len(trained) - 1, np.clip(fitting, _FEWEST_ROWS, _MOST_ROWS))
    chosen = trained[np.unique(places.astype(int))] if len(trained) else trained
    asked_for = lineage.binding_every_model(session, dataset)
    asked_for |= rows.of_people(exclusions.excluded(session, dataset.project_id, None))
    return np.asarray(chosen[~asked_for[chosen]])
