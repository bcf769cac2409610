"""Prepares a zip or tar of picture folders."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.dataset import Summary
from unlearnd.data.ingest.archives import open_members
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import TRAIN, KeyColumns, check_ids, read_splits, subjects_within
from unlearnd.data.ingest.labels import no_labels
from unlearnd.data.ingest.pictures.decoding import write_pixels
from unlearnd.data.ingest.pictures.layout import HOW_TO_LAY_OUT, Picture, read_layout
from unlearnd.data.ingest.pictures.metadata import Metadata, read_metadata
from unlearnd.data.ingest.targets import read_targets, with_label_types
from unlearnd.data.writing import UNCOUNTED, write_rows


def write_pictures(context: IngestContext) -> Summary:
    """Write the pixels and row table of a picture archive, and return a draft summary."""
    context.allow_only(ReadOptions.model_fields.keys() - {"text", "inputs"}, "pictures")
    classes_are_people = context.options.subject == "label" and context.options.label is None
    if classes_are_people:
        context = replace(context, options=context.options.model_copy(update={"subject": None}))
    pictures, tables = [], []
    with ExitStack() as stack:
        for source in context.sources:
            opened = open_members(source.path, source.format == "zip", source.title, context.disk)
            own_pictures, own_tables = read_layout(source, stack.enter_context(opened), context)
            pictures += own_pictures
            tables += own_tables
        metadata = read_metadata(tables, pictures, context)
        if len(labelled := _with_labels(pictures, metadata)) < len(pictures):
            count = len(pictures) - len(labelled)
            context.warnings.append(f"{count} held-out pictures have no label, and were left out.")
            pictures, metadata = labelled, read_metadata(tables, labelled, context)
        keys = _keys(pictures, metadata, classes_are_people, context)
        members = (picture.member for picture in pictures)
        pixels = write_pixels(members, [p.header for p in pictures], context)
    rows = keys.columns() | {"fingerprint": pixels.fingerprints} | metadata.stored
    write_rows(context.folder, iter([rows]))
    return Summary(
        kind="pictures",
        task=context.task,
        read_as={"format": context.sources[0].format},
        rows=UNCOUNTED,
        classes=keys.labelling.classes,
        labels=keys.labelling.labels,
        columns=with_label_types(metadata.columns, keys.labelling),
        missing_marks=metadata.marks,
        input_shape=pixels.shape,
        stored_shape=pixels.stored_shape,
        pictures=True,
        warnings=context.warnings + metadata.warnings + keys.labelling.warnings,
    )


def _with_labels(pictures: list[Picture], metadata: Metadata) -> list[Picture]:
    """Leave out the held-out pictures whose label is not given, as in a competition's test set."""
    if not metadata.labels:
        return pictures
    given = np.any([np.asarray(column.is_valid()) for column in metadata.labels.values()], axis=0)
    return list(compress(pictures, given | (metadata.splits == TRAIN)))


def _keys(
    pictures: list[Picture], metadata: Metadata, classes_are_people: bool, context: IngestContext
) -> KeyColumns:
    def place(row: int) -> str:
        return f"the metadata of {pictures[row].id!r}"

    given = metadata.splits.copy()
    if "split" in metadata.keys:
        words = metadata.keys["split"].slice(0, sum(p.split == TRAIN for p in pictures))
        given[: len(words)] = read_splits(words, place)
    written = metadata.labels
    if not written and (context.task != "none" or classes_are_people):
        if loose := [picture.id for picture in pictures if picture.folder is None]:
            raise InvalidInput(
                f"{loose[0]!r} lies in no folder that names its class, or all pictures have the "
                f"same class. {HOW_TO_LAY_OUT}, or name a column of a metadata table as `label`."
            )
        written = {"label": pa.array([picture.folder for picture in pictures])}
    if context.task == "none":
        labels, labelling = no_labels(len(pictures))
    else:
        labels, labelling = read_targets(written, given != TRAIN, context, place)
    unordered = context.task == "classification" and context.classes is None
    if unordered and labelling.labels != sorted(labelling.labels):
        context.warnings.append(
            "The classes are numbers, and were ordered as such. torchvision's ImageFolder orders "
            "them as text (1, 10, 2); if the model was trained so, give that order in `classes`."
        )
    ids = metadata.keys.get("id", pa.array([picture.id for picture in pictures]))
    check_ids(ids, given, place)
    subjects = [written["label"]] if classes_are_people else metadata.subjects
    if (pattern := context.options.subject_pattern) is not None:
        subjects = [
            subjects_within(texts, pattern, lambda row: f"the picture {pictures[row].id!r}")
            for texts in subjects or [ids]
        ]
    subjects = subjects or [pa.nulls(len(pictures), pa.string())]
    return KeyColumns(ids, subjects, given, labels, labelling).with_final_splits(context.holdout)
