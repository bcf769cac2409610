"""Tells whether a model's input says whose row it is, as a recommender's does."""

import numpy as np

from unlearnd.contracts.graph import Graph
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.sources import subjects_among
from unlearnd.engine.models.factory import ModelFactory

_FEWEST_PEOPLE, _MOST_PEOPLE = 5, 500


def reads_subjects(factory: ModelFactory, dataset: PreparedDataset) -> bool:
    """Tells whether a model names a subject column, or looks up a number that stands for one.

    The second is how arrays hold their users, and tables that have a column such as `user_idx`.
    """
    if subjects_among(dataset.summary, factory.preprocessing.columns):
        return True
    longest = _longest_table(factory)
    return longest >= _FEWEST_PEOPLE and _has_a_number_for_each_person(dataset, longest)


def _longest_table(factory: ModelFactory) -> int:
    """Gives the most rows that a traced network's embeddings and loose parameters have."""
    graph = factory.architecture
    if not isinstance(graph, Graph) or len(factory.input_shape) != 1:
        return 0
    lengths = [(layer.model_extra or {}).get("num_embeddings") for layer in graph.layers.values()]
    lengths += [t.shape[0] for t in graph.tensors.values() if t.kind == "parameter" and t.shape]
    return max((length for length in lengths if isinstance(length, int)), default=0)


def _has_a_number_for_each_person(dataset: PreparedDataset, longest: int) -> bool:
    """Looks for an input that is equal in two rows of a person, and differs between most people."""
    codes = dataset.subject_codes
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    last = len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1]
    if len(people := np.flatnonzero(counts > 1)[:_MOST_PEOPLE]) < _FEWEST_PEOPLE:
        return False
    early, late = dataset.inputs[first[people]], dataset.inputs[last[people]]
    is_a_position = (early == late) & (early == np.round(early)) & (early >= 0) & (early <= longest)
    steady = early[:, is_a_position.all(axis=0)]
    return any(2 * len(np.unique(values)) > len(people) for values in steady.T)
