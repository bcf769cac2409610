"""Completes what earlier releases stored. A migration cannot, as it cannot read the files."""

from unlearnd.core.catch_up.digests import add_digests
from unlearnd.core.catch_up.exposures import add_exposures
from unlearnd.core.catch_up.people import index_people
from unlearnd.store import Store


def catch_up(store: Store) -> None:
    """Does whatever is left of that work. Any number of processes may call it at once."""
    add_digests(store)
    add_exposures(store)
    index_people(store)
