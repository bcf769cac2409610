"""The inputs of an unlearning method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.offsets import label_mean
from unlearnd.engine.models.people import reads_subjects
from unlearnd.engine.training.record import TrainingRecord
from unlearnd.engine.training.rows import Rows


@dataclass(frozen=True)
class UnlearningInputs:
    """The model factory and the rows that a method may use.

    The sets hold no test rows, and no row that an earlier job removed.
    """

    factory: ModelFactory
    forget: Rows
    retain: Rows
    validation: Rows
    removed_classes: tuple[int, ...] = ()
    record: TrainingRecord | None = None
    """The record of the model's training. It may name rows that earlier jobs removed."""
    reads_subjects: bool = False
    """Whether the model's input says whose row it is, so that people have weights of their own."""

    @classmethod
    def of(cls, factory: ModelFactory, dataset: PreparedDataset, partition: Partition) -> Self:
        """Builds the inputs from a dataset's partition."""
        retain = Rows.of(dataset, partition.retain, factory.device)
        forget, validation = retain.at(partition.forget), retain.at(partition.retain_val)
        if (mean := label_mean(factory.architecture, dataset, partition.retain)) is not None:
            factory = replace(factory, label_mean=mean)
        personal = reads_subjects(factory, dataset)
        return cls(
            factory, forget, retain, validation, partition.removed_classes, reads_subjects=personal
        )

    def required_record(self, method: str) -> TrainingRecord:
        """Gives the record. Raises `InvalidInput` if there is none."""
        if self.record is None:
            raise InvalidInput(f"{method} needs a model that the strategy `recorded` trained.")
        return self.record

    def retained_mask(self) -> Mask:
        """Tells for each row of the dataset whether it is a retained training row."""
        return np.isin(np.arange(len(self.retain.targets)), self.retain.index)
