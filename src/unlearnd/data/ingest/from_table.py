"""Prepares a table, in two passes: the first infers its columns' types, the second writes."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from unlearnd.contracts.datasets import TEXT_ROLES, ColumnInfo, Kind, ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Hashes
from unlearnd.data.cells import cells_of, hashes
from unlearnd.data.dataset import SPLITS, TEXTS_FILE, Summary, stored_name
from unlearnd.data.features.encoding import identifies_rows
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.conversations import Conversations, with_text_columns
from unlearnd.data.ingest.formats import WHAT_WORKS
from unlearnd.data.ingest.keys import TRAIN, KeyColumns, check_ids, read_splits, subjects_within
from unlearnd.data.ingest.labels import no_labels
from unlearnd.data.ingest.table_pictures import (
    PixelRows,
    pixel_columns,
    pixels_hint,
    write_stored_pictures,
)
from unlearnd.data.ingest.tables.columns import Columns
from unlearnd.data.ingest.tables.folder import read_tables
from unlearnd.data.ingest.tables.row_names import default_ids
from unlearnd.data.ingest.tables.split_column import with_split_column
from unlearnd.data.ingest.targets import read_targets, with_label_types
from unlearnd.data.writing import UNCOUNTED, append_inputs, append_texts, inputs_file, write_rows

_Batch = dict[str, pa.Array]


@dataclass(frozen=True)
class _Inputs:
    """What a model sees of a table, and how to write that for a batch of rows."""

    kind: Kind
    shape: list[int]
    write: Callable[[slice, _Batch], Hashes]
    """It may also rewrite columns of the batch, for the row table."""
    used_up: list[ColumnInfo] = field(default_factory=list)
    """The columns that are not kept in the row table."""
    messages: list[ColumnInfo] = field(default_factory=list)
    """The columns that hold lists of messages."""


def write_table(context: IngestContext) -> Summary:
    """Write the inputs and row table of a table upload, and return a draft summary."""
    given = context.options
    has_keys = bool(given.subject or given.id or given.text or given.generates)
    context = context.unlabelled_if(has_keys and not given.label)
    options = context.options
    if options.label is None and not (options.is_unlabelled and has_keys):
        raise InvalidInput(
            "The file is not an .npz archive or a picture folder, so it is read as a table, "
            "which needs `label`: the name of the column to predict. For an `opaque` model, "
            "`subject` or `id` will do, and for a language model the task `generation`. "
            f"{WHAT_WORKS}"
        )
    spools = read_tables(context)
    if options.generates:
        options = with_text_columns(spools[0], options, context.warnings)
    context = replace(context, options=(options := with_split_column(spools, options, context)))
    has_pictures = spools[0].raw.pictures is not None
    has_texts = bool(options.text_columns)
    as_pictures = has_pictures or (options.picture_size and not has_texts)
    refused = {"inputs"} if as_pictures else {"inputs", "picture_size", "channels"}
    context.allow_only(ReadOptions.model_fields.keys() - refused, "a table")
    columns = Columns(spools, options, "other" if has_texts or has_pictures else "feature")
    if not (has_texts or has_pictures or columns.features or len(options.named("subject")) > 1):
        raise InvalidInput("No column is left for a model to see. Add one, or `ignore` fewer.")
    keys = _keys(columns, context)
    context.warnings.extend(columns.warnings + keys.labelling.warnings)
    with ExitStack() as stack:
        if has_pictures:
            pixels = write_stored_pictures(spools, context)
            inputs = _Inputs("pictures", pixels.shape, lambda rows, _: pixels.fingerprints[rows])
        else:
            make_inputs = _pixels if as_pictures else _texts if has_texts else _cells
            inputs = make_inputs(columns, context, stack)
        write_rows(context.folder, _rows(columns, keys, inputs, context))
    used_up = {column.name for column in inputs.used_up}
    kept = [column for column in columns.infos if column.name not in used_up]
    lists = {name for spool in spools for name in spool.raw.lists}
    if as_pictures:
        kept = [c.model_copy(update={"role": "other"}) if c.role == "feature" else c for c in kept]
    return Summary(
        kind=inputs.kind,
        task=context.task,
        read_as=spools[0].raw.read_as,
        rows=UNCOUNTED,
        classes=keys.labelling.classes,
        labels=keys.labelling.labels,
        columns=with_label_types(kept, keys.labelling),
        list_columns=sorted(lists | {column.name for column in inputs.messages}),
        has_messages=bool(inputs.messages),
        missing_marks=columns.marks.anywhere,
        input_shape=inputs.shape,
        stored_shape=pixels.stored_shape if has_pictures else None,
        ids_from_index=options.id is None and any(spool.has_index for spool in spools),
        pictures=inputs.kind == "pictures",
        warnings=context.warnings,
    )


def _keys(columns: Columns, context: IngestContext) -> KeyColumns:
    given = np.concatenate([np.full(len(spool), spool.source.split) for spool in columns.spools])
    counts = np.bincount(given, minlength=len(SPLITS)).tolist()
    if (words := columns.key("split")) is not None:
        given[: counts[TRAIN]] = read_splits(words[: counts[TRAIN]], columns.place)
    if context.options.is_unlabelled:
        labels, labelling = no_labels(len(columns), warns=context.task == "none")
    else:
        labels, labelling = read_targets(
            columns.labels(), given != TRAIN, context, columns.place, columns.class_names()
        )
    if (ids := columns.key("id")) is not None:
        check_ids(ids, given, columns.place)
    else:
        ids = default_ids(columns.spools, columns.warnings)
    subjects = columns.subjects()
    if (pattern := context.options.subject_pattern) is not None:
        if not subjects and context.options.id is None:
            raise InvalidInput("`subject_pattern` needs a column to search. Name it as `subject`.")
        subjects = [subjects_within(texts, pattern, columns.place) for texts in subjects or [ids]]
    if not subjects:
        subjects = [pa.nulls(len(columns), pa.string())]
    elif unnamed := np.all([np.asarray(each.is_null()) for each in subjects], axis=0).sum():
        columns.warnings.append(
            f"{unnamed} rows have no subject, so no `subjects` rule can select them."
        )
    return KeyColumns(ids, subjects, given, labels, labelling).with_final_splits(context.holdout)


def _rows(
    columns: Columns, keys: KeyColumns, inputs: _Inputs, context: IngestContext
) -> Iterator[dict[str, Any]]:
    used_up = set(map(stored_name, inputs.used_up))
    for rows, batch in columns.batches():
        fingerprints = inputs.write(rows, batch)
        kept = {name: values for name, values in batch.items() if name not in used_up}
        yield keys.columns(rows) | {"fingerprint": fingerprints} | kept
        context.on_progress(rows.stop / len(columns))


def _cells(columns: Columns, context: IngestContext, stack: ExitStack) -> _Inputs:
    features, (_, first) = columns.features, next(columns.batches())
    shape = (len(columns), len(features))
    context.disk.check(math.prod(shape) * 8, "the table")
    file = stack.enter_context(inputs_file(context.folder, np.float64, shape))

    if not features:  # a table of who knows whom: its people are all that tells two rows apart
        people = np.stack([cells_of(subjects) for subjects in columns.subjects()], axis=1)
        return _Inputs("table", [0], lambda rows, _: hashes(row.data for row in people[rows]))

    def write(_: slice, batch: _Batch) -> Hashes:
        cells = np.stack([cells_of(batch[stored_name(feature)]) for feature in features], axis=1)
        return append_inputs(cells, file)

    context.warnings.extend(pixels_hint(features))
    own = [c.name for c in features if identifies_rows(c, first[stored_name(c)])]
    if own and context.task != "none":
        context.warnings.append(
            f"The columns {some(own)} have another value in nearly every row, so models that "
            "the service trains leave them out. Name them as `id`, `subject` or `text`, or "
            "list them in `ignore`."
        )
    return _Inputs("table", [len(features)], write)


def _texts(columns: Columns, context: IngestContext, stack: ExitStack) -> _Inputs:
    names = list(map(stored_name, columns.named(*TEXT_ROLES)))
    conversations = Conversations.of(columns) if context.options.generates else None
    shape = (len(columns), 2 * (len(names) + bool(conversations)))
    context.disk.check(math.prod(shape) * 4, "the table")
    spans = stack.enter_context(inputs_file(context.folder, np.int64, shape))
    content = stack.enter_context((context.folder / TEXTS_FILE).open("wb"))

    def write(rows: slice, batch: _Batch) -> Hashes:
        batch |= conversations.checked(rows, batch) if conversations else {}
        texts = [batch[name].cast(pa.large_binary()).to_pylist() for name in names]
        texts += [conversations.template_options(rows, batch)] if conversations else []
        context.disk.check(content.tell() + sum(map(len, chain(*texts))), "the table")
        return append_texts(texts, content, spans)

    return _Inputs("text", [], write, messages=conversations.infos if conversations else [])


def _pixels(columns: Columns, context: IngestContext, stack: ExitStack) -> _Inputs:
    features, (_, first) = pixel_columns(columns.features), next(columns.batches())
    pixels = PixelRows(features, first[stored_name(features[0])], context.options)
    height, width, channels = pixels.shape
    context.disk.check(len(columns) * math.prod(pixels.shape), "the table")
    file = stack.enter_context(inputs_file(context.folder, np.uint8, (len(columns), *pixels.shape)))

    def write(rows: slice, batch: _Batch) -> Hashes:
        return append_inputs(pixels.read(batch, lambda row: columns.place(rows.start + row)), file)

    if channels == 3:
        context.warnings.append(
            "Each three values were read as one pixel's red, green and blue. If a row holds all "
            "red values first, upload the pictures as an .npz file."
        )
    return _Inputs("pictures", [channels, height, width], write, features)
