"""Takes the purged people, and the categories that only their rows held, out of every `input`."""

from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.columns import CategoryColumn
from unlearnd.core.erasure.purge.names import distinctive
from unlearnd.core.erasure.purge.plan import PurgePlan
from unlearnd.core.identity.digests import Digester
from unlearnd.core.models import vocabularies
from unlearnd.data.without import categories_in
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db.tables import Json


@dataclass(frozen=True)
class CleanedInput:
    """A model's new `input`, and the categories that it has lost."""

    input: Json
    lost: set[str]


def cleaned_inputs(
    artifacts: Artifacts, plan: PurgePlan, words: set[str], digester: Digester
) -> dict[str, CleanedInput]:
    """Returns each `input` that changes, by its model's id.

    A category goes if it is one of the purged `words`, or if some dataset loses all rows that hold
    it. A subject's id goes if they are purged, whether or not they have rows, and stays if they
    only lose rows that they share with someone purged. Whatever a row of the model's own dataset
    holds stays, so no row's encoding changes.
    """
    columns = {model: vocabularies.columns_of(model) for model in plan.encoders}
    listed = {
        (model, number): column
        for model, own in columns.items()
        for number, column in enumerate(own)
        if isinstance(column, CategoryColumn)
    }
    of_subjects = {
        (model, number): column
        for model, own in columns.items()
        for number, column in vocabularies.of_subjects(model.dataset, own).items()
    }
    of_features = {place: column for place, column in listed.items() if place not in of_subjects}
    people = np.concatenate([plan.choice.people.digests, plan.choice.named])
    rare = {place: set[str]() for place in listed}
    for cut in plan.choice.cuts if listed else ():
        dataset = catalog.open_row_table(artifacts, cut.dataset)
        dropped = categories_in(dataset, cut.drop, of_features)
        dropped |= categories_in(dataset, cut.drop & ~cut.rows.of_people(people), of_subjects)
        kept = categories_in(dataset, ~cut.drop, {at: listed[at] for at in listed if dropped[at]})
        for place in kept:
            rare[place] |= dropped[place] - kept[place]
    anywhere = words.union(*map(distinctive, rare.values()))  # even under another column's name
    for place, column in of_features.items():
        rare[place] |= column.positions().keys() & anywhere
    populations = {dataset.population for dataset in plan.datasets}
    for (model, number), column in of_subjects.items():
        if model.dataset.population in populations:
            rare[model, number] |= vocabularies.ids_of(digester, column, people)

    stay = {cut.dataset: ~cut.drop for cut in plan.choice.cuts}
    cleaned = {}
    for model, own in columns.items():
        suspects = {n: listed[model, n] for n in range(len(own)) if rare.get((model, n))}
        if not suspects:
            continue
        dataset = catalog.open_row_table(artifacts, model.dataset)
        in_use = categories_in(dataset, stay.get(model.dataset), suspects)
        lost = {number: rare[model, number] - in_use[number] for number in suspects}
        if values := set[str]().union(*lost.values()):
            new = [suspects[n].without(lost[n]) if lost.get(n) else c for n, c in enumerate(own)]
            cleaned[model.id] = CleanedInput(vocabularies.with_columns(model.input, new), values)
    return cleaned
