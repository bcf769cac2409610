"""What a method is given to work with."""

from dataclasses import dataclass
from typing import Self

from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.partition import Partition
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.rows import Rows


@dataclass(frozen=True)
class Task:
    """Holds no test rows, and no row that an earlier job removed."""

    blueprint: Blueprint
    forget: Rows
    retain: Rows
    validation: Rows
    removed_classes: tuple[int, ...] = ()

    @classmethod
    def of(cls, blueprint: Blueprint, dataset: PreparedDataset, partition: Partition) -> Self:
        retain = Rows.of(dataset, partition.retain, blueprint.device)
        forget, validation = retain.at(partition.forget), retain.at(partition.retain_val)
        return cls(blueprint, forget, retain, validation, partition.removed_classes)
