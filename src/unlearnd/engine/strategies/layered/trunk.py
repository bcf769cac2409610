"""The trunk: pretrained layers that lie below those of the core, and never change.

Their outputs depend on nobody else's rows, so they are kept. When someone leaves the core, neither
its training nor the pass over all rows runs these layers again.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.data.arrays import Index
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.models.dataflow import LayerCut, input_of
from unlearnd.engine.models.modes import running
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.layered.batches import read_alike
from unlearnd.engine.strategies.layered.feature_files import FeatureFiles, Features
from unlearnd.engine.strategies.layered.plan import synthetic_rows
from unlearnd.engine.training.feature_form import FeatureForm
from unlearnd.engine.training.folding import folded
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.top import swapping_in

LOWER = "lower"
"""Names the state of the layers below the top, and the seed that they start from."""
_NAMES = {True: "trunk", False: "trunk-held-out"}


class Trunk:
    """Keeps the trunk's outputs: in training precision, or for held-out rows in float32."""

    @torch.no_grad()
    def __init__(self, training: Training, model: Classifier, cut: LayerCut) -> None:
        self._training, self.cut = training, cut
        self._example = synthetic_rows(model, training.rows, 2)
        self._like = input_of(model.eval(), cut.layer, self._example)
        self._read: dict[bool, Features] = {}
        self._files: dict[bool, FeatureFiles] = {}
        nobody = np.zeros(0, np.int64)
        for index, is_trained_on in training.by_kind(np.flatnonzero(training.stays)):
            form = FeatureForm.of(self._like, is_trained_on and model.mixed_precision)
            key = training.key(nobody, training.rounded, cut.layer, form)
            layout, compute = (form.shape, form.stored_as), partial(self._compute, form)
            self._files[is_trained_on] = FeatureFiles(
                training, _NAMES[is_trained_on], key, index, *layout, compute, nobody
            )
        self.seconds = 0.0
        """The time that this run has spent on computing outputs."""

    def outputs(self, index: Index) -> Rows:
        """Gives some training rows, or some held-out ones, with those outputs as their inputs."""
        ((_, kind),) = self._training.by_kind(index)
        if kind not in self._read:
            self._read[kind] = self._files[kind].read()
        return self._read[kind].of(self._training.rows.at(index))

    def skipped_by(self, model: Classifier) -> AbstractContextManager[None]:
        """Gives a context in which the model takes the trunk's outputs in place of rows."""
        whole = model.forward

        def forward(stored: Tensor) -> Tensor:
            form = FeatureForm.of(self._like, not stored.is_floating_point())
            with swapping_in(model, self.cut.layer, form.restored(stored)):
                return whole(self._example)

        return running(model, forward)

    def finish(self) -> None:
        """Brings the files that this run has not read up to date, and notes what they cost."""
        for kind in self._files.keys() - self._read.keys():
            self._files[kind].carry_over()
        states = self._training.states
        if written := [slot for slot in states.written if slot.startswith(_NAMES[True])]:
            states.charge(written[0], self.seconds)

    @cached_property
    def _pretrained(self) -> Classifier:
        self._training.round(model := self._training.fresh(LOWER))
        return with_head(folded(model.eval(), self._example))

    @torch.no_grad()
    def _compute(self, form: FeatureForm, index: Index) -> Iterator[tuple[Index, NDArray[Any]]]:
        began, training, model = time.perf_counter(), self._training, self._pretrained

        def read(x: Tensor) -> Tensor:
            with model.training_precision() if form.bfloat16 else nullcontext():
                return form.stored(input_of(model, self.cut.layer, x))

        rows, hashes = training.rows.at(index), training.assignment.row[index]
        for positions, values in read_alike(model, rows, hashes, read):
            yield index[positions], values
        self.seconds += time.perf_counter() - began
