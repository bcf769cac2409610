"""The arguments that every format's reader takes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from unlearnd.contracts.base import TaskName
from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.ingest.archives import DiskBudget
from unlearnd.data.ingest.formats import Source
from unlearnd.data.names import tidy


@dataclass(frozen=True)
class IngestContext:
    """The files, options, output folder, limits and warnings of one dataset's preparation."""

    sources: list[Source]
    """The main file, then the test file if there is one."""
    folder: Path
    options: ReadOptions
    classes: list[str] | None
    holdout: bool
    disk: DiskBudget
    on_progress: Callable[[float], None]
    warnings: list[str] = field(default_factory=list)
    """Each step of the reading adds its own, and the dataset's summary shows them."""

    @cached_property
    def label_map(self) -> dict[str, str]:
        """The option `label_map`, with its labels tidied as cells are."""
        return {tidy(old): tidy(new) for old, new in (self.options.label_map or {}).items()}

    @property
    def task(self) -> TaskName:
        """What the dataset's models predict."""
        return self.options.task or "classification"

    def unlabelled_if(self, lacks_labels: bool) -> Self:
        """Make the task `none` for data that lacks labels, unless an option speaks of them."""
        options = self.options
        if not lacks_labels or options.task or options.label_map or self.classes:
            return self
        return replace(self, options=options.model_copy(update={"task": "none"}))

    def allow_only(self, allowed: set[str], content: str) -> None:
        """Refuse the read options that do not apply to this kind of content.

        If an option such as `subject` were ignored, its user would believe that it had worked.
        """
        given = [n for n in ReadOptions.model_fields if getattr(self.options, n) is not None]
        if useless := [f"`{name}`" for name in given if name not in allowed]:
            raise InvalidInput(f"Leave out {', '.join(useless)}: not for {content}.")
