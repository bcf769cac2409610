"""Finds and checks the columns of a dataset for generation, in the forms that TRL takes.

No message here quotes a cell, since a dataset's error and warnings outlast its rows.
"""

from typing import Any

import pyarrow as pa

from unlearnd.contracts.datasets import TEXT_ROLES, ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.dataset import stored_name
from unlearnd.data.ingest.tables.columns import Columns
from unlearnd.data.ingest.tables.spool import USUAL_TEXT_COLUMNS, Spool
from unlearnd.data.messages import as_json, messages_in, parsed
from unlearnd.data.names import Names

_TOOLS, _TEMPLATE_OPTIONS = "tools", "chat_template_kwargs"
_EXAMPLE = '[{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]'


def with_text_columns(spool: Spool, options: ReadOptions, warnings: list[str]) -> ReadOptions:
    """Return the options with TRL's usual columns, unless they name others."""
    if options.text_columns:
        return options
    names = Names(spool.profiles)
    forms = [form for form in USUAL_TEXT_COLUMNS if all(map(names.find, form.values()))]
    if not forms:
        raise InvalidInput(
            "Name the columns that the model learns from: `text`, or `prompt` and `completion`, or "
            f"`messages`. The columns are {some(spool.profiles, 20)}."
        )
    if len(forms) > 1:
        warnings.append(
            f"The model learns from {some(forms[0].values())}, and not from "
            f"{some(forms[1].values())}. If that is wrong, name the right columns."
        )
    return options.model_copy(update=forms[0])


class Conversations:
    """The columns of a table whose rows are lists of messages."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.infos = columns.named(*TEXT_ROLES)
        self._for_the_template = [
            info
            for info in columns.infos
            if info.role == "other" and info.name.partition(".")[0] in (_TOOLS, _TEMPLATE_OPTIONS)
        ]

    @classmethod
    def of(cls, columns: Columns) -> "Conversations | None":
        """Return the table's conversations, or None if its rows are plain texts."""
        infos = columns.named(*TEXT_ROLES)
        lists = Names(name for spool in columns.spools for name in spool.raw.lists)
        has_lists = any(lists.find(info.name) for info in infos)
        if infos[0].role == "text":
            if has_lists:
                raise InvalidInput(
                    f"The column {infos[0].name!r} holds lists, and `text` takes plain texts. If "
                    "they are lists of messages, name it as `messages`."
                )
            return None
        if has_lists or infos[0].role == "messages":
            return cls(columns)
        # In CSV, nothing but its content says that a cell is a list.
        for _, batch in columns.batches():
            pairs = zip(*(batch[stored_name(info)].to_pylist() for info in infos), strict=True)
            if any(all(map(messages_in, pair)) for pair in pairs):
                return cls(columns)
        return None

    def checked(self, rows: slice, batch: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Return the batch's columns of messages as JSON, which is the same from every format."""
        columns = {}
        for info in self.infos:
            cells = list(map(messages_in, batch[stored_name(info)].to_pylist()))
            if None in cells:
                both = " `prompt` and `completion` are either both such lists or both plain texts."
                raise InvalidInput(
                    f"In {self._columns.place(rows.start + cells.index(None))}, {info.name!r} is "
                    f"not a list of messages. Write it as {_EXAMPLE}, or remove the row."
                    + both
                    * (info.role != "messages")
                )
            columns[stored_name(info)] = pa.array(map(as_json, cells), pa.large_string())
        return columns

    def template_options(self, rows: slice, batch: dict[str, pa.Array]) -> list[bytes]:
        """Return each row's `tools` and `chat_template_kwargs` as one JSON object, or nothing."""
        options: list[dict[str, Any]] = [{} for _ in range(rows.start, rows.stop)]
        for info in self._for_the_template:
            _, _, key = info.name.partition(".")  # the readers flatten an object into columns
            for row, cell in enumerate(batch[stored_name(info)].to_pylist()):
                if cell is None:
                    continue
                if key:
                    options[row][key] = int(cell) if _is_whole(cell) else cell
                elif info.name == _TOOLS and isinstance(tools := parsed(str(cell)), list):
                    options[row] |= {_TOOLS: tools} if tools else {}
                elif info.name != _TOOLS and isinstance(given := parsed(str(cell)), dict):
                    options[row] |= given
                else:
                    raise InvalidInput(
                        f"In {self._columns.place(rows.start + row)}, {info.name!r} is not a JSON "
                        f"{'list' if info.name == _TOOLS else 'object'}. A chat template reads the "
                        "column of this name, so correct the cell or rename the column."
                    )
        return [as_json(own).encode() if own else b"" for own in options]


def _is_whole(cell: object) -> bool:
    return isinstance(cell, float) and cell.is_integer()
