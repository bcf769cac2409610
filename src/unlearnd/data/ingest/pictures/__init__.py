"""Prepares a zip or tar of picture folders."""

from contextlib import ExitStack
from itertools import compress

import numpy as np
import pyarrow as pa

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.dataset import Summary
from unlearnd.data.ingest.archives import open_members
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import TRAIN, KeyColumns, check_ids, final_splits, read_splits
from unlearnd.data.ingest.pictures.decoding import choose_shape, write_pixels
from unlearnd.data.ingest.pictures.layout import HOW_TO_LAY_OUT, Picture, read_layout
from unlearnd.data.ingest.pictures.metadata import Metadata, read_metadata
from unlearnd.data.ingest.subjects import subjects_within
from unlearnd.data.ingest.targets import read_targets, with_label_types
from unlearnd.data.writing import UNCOUNTED, write_rows


def write_pictures(context: IngestContext) -> Summary:
    """Write the pixels and row table of a picture archive, and return a draft summary."""
    context.allow_only(ReadOptions.model_fields.keys() - {"text", "inputs"}, "pictures")
    options, disk = context.options, context.disk
    classes_are_people = options.subject == "label" and options.label is None
    if classes_are_people:
        options = options.model_copy(update={"subject": None})
    pictures, tables, warnings = [], [], []
    with ExitStack() as stack:
        for source in context.sources:
            opened = open_members(source.path, source.format == "zip", source.title, disk)
            is_test = source is context.test_file
            layout = read_layout(stack.enter_context(opened), source.title, is_test, disk)
            pictures += layout.pictures
            tables += layout.tables
            warnings += layout.warnings
        metadata = read_metadata(tables, pictures, options, disk)
        if len(labelled := _with_labels(pictures, metadata)) < len(pictures):
            count = len(pictures) - len(labelled)
            warnings.append(f"{count} held-out pictures have no label, and were left out.")
            pictures, metadata = labelled, read_metadata(tables, labelled, options, disk)
        keys = _keys(pictures, metadata, classes_are_people, context, warnings)
        shape = choose_shape([picture.header for picture in pictures], options, warnings)
        members = (picture.member for picture in pictures)
        fingerprints = write_pixels(members, len(pictures), shape, context, warnings)
    rows = keys.columns() | {"fingerprint": fingerprints} | metadata.stored
    write_rows(context.folder, iter([rows]))
    return Summary(
        kind="pictures",
        task=context.task,
        read_as={"format": context.file.format},
        rows=UNCOUNTED,
        classes=keys.labelling.classes,
        labels=keys.labelling.labels,
        columns=with_label_types(metadata.columns, keys.labelling),
        missing_marks=metadata.marks,
        input_shape=[shape[2], shape[0], shape[1]],
        pictures=True,
        warnings=warnings + metadata.warnings + keys.labelling.warnings,
    )


def _with_labels(pictures: list[Picture], metadata: Metadata) -> list[Picture]:
    """Leave out the held-out pictures whose label is not given, as in a competition's test set."""
    if not metadata.labels:
        return pictures
    given = np.any([np.asarray(column.is_valid()) for column in metadata.labels.values()], axis=0)
    return list(compress(pictures, given | (metadata.splits == TRAIN)))


def _keys(
    pictures: list[Picture],
    metadata: Metadata,
    classes_are_people: bool,
    context: IngestContext,
    warnings: list[str],
) -> KeyColumns:
    def place(row: int) -> str:
        return f"the metadata of {pictures[row].id!r}"

    given = np.array(metadata.splits if metadata.columns else [p.split for p in pictures])
    if "split" in metadata.keys:
        words = metadata.keys["split"].slice(0, sum(p.split == TRAIN for p in pictures))
        given[: len(words)] = read_splits(words, place)
    written = metadata.labels
    if not written:
        if loose := [picture.id for picture in pictures if picture.folder is None]:
            raise InvalidInput(
                f"{loose[0]!r} lies in no folder that names its class, or all pictures have the "
                f"same class. {HOW_TO_LAY_OUT}, or name a column of a metadata table as `label`."
            )
        written = {"label": pa.array([picture.folder for picture in pictures])}
    labels, labelling = read_targets(written, given != TRAIN, context, place)
    unordered = context.task == "classification" and context.classes is None
    if unordered and labelling.labels != sorted(labelling.labels):
        warnings.append(
            "The classes are numbers, and were ordered as such. torchvision's ImageFolder orders "
            "them as text (1, 10, 2); if the model was trained so, give that order in `classes`."
        )
    ids = metadata.keys.get("id", pa.array([picture.id for picture in pictures]))
    check_ids(ids, given, place)
    subjects = metadata.keys.get("subject", pa.nulls(len(pictures), pa.string()))
    subjects = written["label"] if classes_are_people else subjects
    if (pattern := context.options.subject_pattern) is not None:
        named = subjects if classes_are_people or "subject" in metadata.keys else ids
        subjects = subjects_within(named, pattern, lambda row: f"the picture {pictures[row].id!r}")
    splits = final_splits(given, context.holdout, labelling.targets, subjects)
    return KeyColumns(ids, subjects, splits, labels, labelling)
