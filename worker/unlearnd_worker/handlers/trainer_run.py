"""Has a model's trainer train on some rows. Every kind of job that trains by one does it here."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import NoneType

import numpy as np
from sqlalchemy import select

from unlearnd.contracts.architectures import Opaque
from unlearnd.contracts.errors import InvalidInput, UnlearndError
from unlearnd.contracts.report import Check
from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.contracts.trainers import TrainerUsed
from unlearnd.core.deletions import trainer_checks
from unlearnd.core.ledger import trainers
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.ledger.levels import Level
from unlearnd.core.ledger.recording import name_of
from unlearnd.data.arrays import Mask, pack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.results import Weights
from unlearnd.store.artifacts import hollow
from unlearnd.store.artifacts.base import FOLDER_FILE, WEIGHTS_FILE, remove
from unlearnd.store.db.tables import Model, Project
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt, Interrupted
from unlearnd_worker.payloads.trainers import CollectOutput, FillFolder, Output
from unlearnd_worker.trainers.command import Command
from unlearnd_worker.trainers.guard import NOT_STARTED

_FEW_ROWS = 32


class CommandFailed(UnlearndError):
    """A trainer's command ended with an exit code other than 0."""


class TrainerRun:
    """One training of a model by its trainer, on the stored rows but `without`.

    Making one hands the job back, for a worker that has the trainer, if this one lacks it.
    """

    def __init__(
        self, attempt: Attempt, model: Model, spec: ModelSpec, without: Mask, seed: int
    ) -> None:
        assert spec.trainer is not None
        self._attempt = attempt
        self._model = model
        self._spec = spec
        self._seed = seed
        self._name = spec.trainer.trainer
        self._train = PreparedDataset(spec.dataset).train
        self.seconds = 0.0
        """How long the command ran."""
        with attempt.store.database.write() as session:
            project = session.scalars(select(Project.name).filter_by(id=model.project_id)).one()
            is_held = jobs.note(session, attempt.claim, trainer=self._name)
        entry = attempt.settings.trainers_of(project).get(self._name)
        if entry is None or not is_held:
            raise Interrupted
        self._entry = entry
        self.used = TrainerUsed(name=self._name, command_sha256=entry.command_sha256)
        with attempt.reading() as (session, _):
            ledger = Ledger(session)
            now = session.get_one(Model, model.seq)
            if now.dataset.job.artifact != model.dataset.job.artifact:
                raise Interrupted  # a purge has moved the rows
            trainers.refuse_own_weights(ledger, now)
            self._weights_key = now.job.request.get("weights_key")
            excluded = attempt.excluded.demand(ledger)(ledger.rows(now.dataset)) > Level.HELD
        # Someone with only held-out rows needs no job, and the command must not get them either.
        self._without = without | (excluded[: len(without)] & ~self._train)

    @contextmanager
    def output(self) -> Iterator[Output]:
        """Runs the command, and yields the model that it made."""
        with self._run(self._without, "training") as (output, seconds):
            self.seconds = seconds
            yield output

    @contextmanager
    def control(self, *, keeps_few: bool) -> Iterator[Output]:
        """Runs the command again, on a few of the training rows or else on all but a few.

        That tells a command that ignores its folder from one whose result only looks suspect.
        """
        stay = np.flatnonzero(self._train & ~self._without)
        few = stay[:: max(4, len(stay) // _FEW_ROWS)]
        without = self._without | (self._train if keeps_few else False)
        without[few] = not keeps_few
        with self._run(without, "training a control") as (output, _):
            yield output

    def faults_of(self, output: Output) -> list[Check]:
        """Fails a result that is known weights with the rows, unless the rows make no difference.

        Any row moves a network that learns from it. Other models may need to lose most of theirs.
        """
        with self._attempt.reading() as (session, _):
            ledger = Ledger(session)
            copies = trainers.copies_of(ledger, self._model, output.tensors, output.sha256)
            demand = self._attempt.excluded.demand(ledger)
            holder = trainers.holder_among(ledger, copies, self._model, self._without, demand)
        if holder is None:
            return []
        with self.control(keeps_few=not output.has_tensors) as control:
            is_same = control.content == output.content
        return [trainer_checks.returned_old_weights(name_of(holder))] if is_same else []

    def require_new(self, output: Output) -> None:
        """Raises where `faults_of` finds a fault, for a job that has no verdict."""
        if faults := self.faults_of(output):
            raise InvalidInput(trainer_checks.reason_of(faults))

    def keep(self, output: Output, saved: Weights | None) -> Weights:
        """Makes the command's own file the job's checkpoint. `saved` is the engine's, if any."""
        return replace(keep(self._attempt, self._spec, output, saved), trainer=self.used)

    @contextmanager
    def _run(self, without: Mask, stage: str) -> Iterator[tuple[Output, float]]:
        attempt = self._attempt
        prefix = attempt.claim.scratch_prefix
        with attempt.store.artifacts.scratch(prefix) as scratch:
            folder = scratch / "job"
            attempt.compute(FillFolder(self._spec, folder, pack(without), self._seed), NoneType)
            began = time.monotonic()
            if code := attempt.follow(Command(self._entry, folder, scratch, prefix, stage)):
                raise CommandFailed(self._failure(code, stage))
            seconds = time.monotonic() - began
            output = attempt.compute(CollectOutput(self._spec, folder, self._weights_key), Output)
            remove(folder)
            yield output, seconds

    def _failure(self, code: int, stage: str) -> str:
        causes = {
            NOT_STARTED: ", which means that a program was not found",
            137: ", which means that it was killed, as for lack of memory",
        }
        return (
            f"The trainer {self._name!r} ended with exit code {code}{causes.get(code, '')}, in the "
            f"stage `{stage}`. The job's `log` has the end of what it printed."
        )


def keep(attempt: Attempt, spec: ModelSpec, output: Output, saved: Weights | None) -> Weights:
    """Puts a file that was made outside the engine among the job's checkpoints, byte for byte."""
    if isinstance(spec.architecture, Opaque):
        shutil.move(output.file, attempt.output / FOLDER_FILE)
        unmeasured = ModelAccuracy(train=None, val=None, test=None)
        saved = Weights(output.sha256, "accuracy", unmeasured, b"", None, output.tensors)
    assert saved is not None
    if output.file.name == WEIGHTS_FILE:
        hollow.replace(attempt.output / WEIGHTS_FILE, output.file)
        saved = replace(saved, sha256=output.sha256)
    return replace(saved, metrics=output.metrics)
