"""Takes the categories that only purged rows held out of every model's `input`."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from unlearnd.contracts.columns import CategoryColumn, Column
from unlearnd.core.erasure.purge.names import distinctive
from unlearnd.core.erasure.purge.plan import PurgePlan
from unlearnd.data.without import categories_in
from unlearnd.store import catalog
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db.tables import Json

_COLUMNS = TypeAdapter(list[Column])


@dataclass(frozen=True)
class CleanedInput:
    """A model's new `input`, and the categories that it has lost."""

    input: Json
    lost: set[str]


def cleaned_inputs(
    artifacts: Artifacts, plan: PurgePlan, words: set[str]
) -> dict[str, CleanedInput]:
    """Returns each `input` that changes, by its model's id.

    A category goes if it is one of the purged `words`, or if some dataset loses all rows that hold
    it. It stays while a row of the model's own dataset holds it, so no row's encoding changes.
    """
    columns = {model: _COLUMNS.validate_python(model.input["columns"]) for model in plan.encoders}
    listed = {
        (model, number): column
        for model, own in columns.items()
        for number, column in enumerate(own)
        if isinstance(column, CategoryColumn)
    }
    rare = {place: set[str]() for place in listed}
    for cut in plan.choice.cuts if listed else ():
        dataset = catalog.open_row_table(artifacts, cut.dataset)
        dropped = categories_in(dataset, cut.drop, listed)
        kept = categories_in(dataset, ~cut.drop, {at: listed[at] for at in listed if dropped[at]})
        for place in kept:
            rare[place] |= dropped[place] - kept[place]
    anywhere = words.union(*map(distinctive, rare.values()))  # even under another column's name
    for place, column in listed.items():
        rare[place] |= column.positions().keys() & anywhere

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
            changed = model.input | {"columns": _COLUMNS.dump_python(new, mode="json")}
            cleaned[model.id] = CleanedInput(changed, values)
    return cleaned
