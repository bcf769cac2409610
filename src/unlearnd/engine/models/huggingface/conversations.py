"""Tokenises a dataset for generation as TRL's `SFTTrainer` does by default, without packing.

A row is its token ids, with `UNSCORED` added to those that the loss leaves out, and then `PADDING`.
Its first token is always unscored, since nothing predicts it.
"""

import json
import operator
import os
import tempfile
import weakref
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.messages import Message, with_usual_keys
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.tasks.generation import UNSCORED

Text = str | list[Message]
"""A plain text, or a conversation."""

LONGEST_BY_DEFAULT = 1024
_ROWS_A_READ = 256
_TODAY = datetime(2024, 7, 26, tzinfo=UTC)  # Llama's templates name it if they have no clock
_DIRECTIVES = [f"%{code}" for code in (*"aAbBcdDeFHIjmMpSTxXyYzZ", "-d", "-m")]
# A macro hides the library's function of the same name.
_STOPPED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace('{code}', '{_TODAY.strftime(code)}')" for code in _DIRECTIVES)
    + " }}{% endmacro %}\n"
)


class Example(NamedTuple):
    """One row before it is tokenised."""

    prompt: Text | None
    """What the loss leaves out. None if it scores the whole row."""
    completion: Text
    options: dict[str, Any]
    """What the row passes to a chat template, such as `tools`."""


class Tokeniser:
    """Turns texts and conversations into a saved model's tokens, and back."""

    def __init__(self, saved: SavedModel) -> None:
        self._tokenizer = saved.tokenizer

    def __call__(self, example: Example) -> NDArray[np.int32]:
        """Gives all of a row's tokens, with the unscored ones marked."""
        prompt, completion, options = example
        whole: Any = prompt + completion if prompt else completion  # type: ignore[operator]
        if isinstance(completion, str) and not completion.endswith(end := self._end):
            whole += end
        tokens = self._tokens(whole, options, add_generation_prompt=False)
        # Tokens may merge across the prompt's end, so the completion starts where the two differ.
        alone = self.prompt(prompt, options) if prompt else []
        shared = sum(takewhile(bool, map(operator.eq, alone, tokens)))
        row = np.array(tokens, dtype=np.int32)
        row[: max(shared, 1)] += UNSCORED
        return row

    @cached_property
    def _end(self) -> str:
        return self._tokenizer.eos_token or ""

    def prompt(self, text: Text, options: dict[str, Any]) -> list[int]:
        """Gives the tokens after which a model begins its answer."""
        return self._tokens(text, options, add_generation_prompt=True)

    def decode(self, tokens: Sequence[int]) -> str:
        """Gives the text of unmarked tokens, without the special ones."""
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    @property
    def reads_the_clock(self) -> bool:
        """Whether the chat template asks for today's date."""
        return "strftime_now" in str(self._tokenizer.chat_template)

    def _tokens(
        self, text: Text, options: dict[str, Any], *, add_generation_prompt: bool
    ) -> list[int]:
        tokenizer = self._tokenizer
        if isinstance(text, str):
            # A text that its owner rendered with a chat template has its first token already.
            has_start = tokenizer.bos_token is not None and text.startswith(tokenizer.bos_token)
            return list(tokenizer(text, add_special_tokens=not has_start)["input_ids"])
        template = tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
        fixed = {
            "chat_template": _STOPPED_CLOCK + template,
            "add_generation_prompt": add_generation_prompt,
            "tokenize": True,
            "return_dict": False,
        }
        return list(tokenizer.apply_chat_template(text, **options | fixed))


class TokenRows:
    """An array-like of a dataset's tokens, cut to `length`.

    A row is tokenised when it is first read, and then kept in a temporary file. That file has no
    name, so nothing is left of it when the process ends.
    """

    dtype = np.dtype(np.int64)

    def __init__(self, stored: PreparedDataset, saved: SavedModel, length: int) -> None:
        if stored.summary.has_messages and not saved.tokenizer.chat_template:
            raise InvalidInput(
                "The dataset's rows are lists of messages, and the folder's tokenizer has no chat "
                "template. Save the tokenizer that the model was trained with, or add the rows as "
                "plain texts."
            )
        self._stored, self.length = stored, length
        self.tokeniser = Tokeniser(saved)
        self.shape = (len(stored), length + 1)  # every row ends in padding
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = np.full(len(stored), -1, dtype=np.int64)
        self._uncut = np.zeros(len(stored), dtype=np.int32)

    def __deepcopy__(self, _: object) -> "TokenRows":
        return self

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Index) -> NDArray[np.int64]:
        rows = self._padded([self._row(row) for row in np.ravel(index).tolist()])
        return rows.reshape(*np.shape(index), self.shape[1])

    def example(self, row: int) -> Example:
        """Reads one row as the dataset has it."""
        stored = self._stored
        texts = [stored.texts(np.array([row]), part)[0] for part in range(stored.texts_a_row)]
        parts: Sequence[Text] = texts
        options = {}
        if stored.summary.has_messages:
            options = json.loads(texts.pop() or "{}")
            parts = [with_usual_keys(json.loads(text)) for text in texts]
        return Example(parts[0] if len(parts) == 2 else None, parts[-1], options)

    def split(self, row: int) -> Example:
        """Reads one row as a prompt and its completion, whichever form the dataset has.

        A conversation's completion is its last answer, and a plain text's its second half.
        """
        prompt, whole, options = example = self.example(row)
        if prompt is not None:
            return example
        if isinstance(whole, str):
            blank = whole.rfind(" ", 0, len(whole) // 2 + 1)
            start = blank if blank > 0 else len(whole) // 2
        else:
            answers = [n for n, message in enumerate(whole) if n and message["role"] != "user"]
            start = max(answers, default=len(whole) - 1)
        return Example(whole[:start], whole[start:], options)

    def encode(self, prompts: Sequence[Text], completions: Sequence[str]) -> NDArray[np.int64]:
        """Encodes rows that are not in the dataset, of which only the completions are scored.

        If the dataset's rows are messages, a plain prompt is the user's and a completion the
        assistant's.
        """
        pairs = zip(prompts, completions, strict=True)
        return self._padded([self._answered(prompt, answer, {}) for prompt, answer in pairs])

    def with_completions(self, index: Index, completions: Sequence[str]) -> NDArray[np.int64]:
        """Encodes the prompts of the dataset's rows (see `split`) with other completions."""
        rows = []
        for row, answer in zip(index.tolist(), completions, strict=True):
            prompt, own, options = self.split(row)
            # Between a plain prompt and its completion there may be no blank but this one.
            blank = " " * (isinstance(own, str) and own[:1] == " " != answer[:1])
            rows.append(self._answered(prompt or "", blank + answer, options))
        return self._padded(rows)

    def prompt_tokens(self, row: int) -> list[int]:
        """Gives the tokens of a row's prompt (see `split`), for a model to continue."""
        tokens = self.tokeniser(self.split(row))[: self.length - 1]
        return (tokens[tokens >= UNSCORED] - UNSCORED).tolist()  # type: ignore[no-any-return]

    def uncut_lengths(self, index: Index) -> NDArray[np.int32]:
        """Counts the tokens that rows had before they were cut. They must have been read."""
        return self._uncut[index]

    def _answered(self, prompt: Text, answer: str, options: dict[str, Any]) -> NDArray[np.int32]:
        if isinstance(prompt, str) and not self._stored.summary.has_messages:
            return self.tokeniser(Example(prompt, answer, options))
        asked = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self.tokeniser(Example(asked, [{"role": "assistant", "content": answer}], options))

    def _padded(self, rows: list[NDArray[np.int32]]) -> NDArray[np.int64]:
        batch = np.full((len(rows), self.shape[1]), PADDING, dtype=np.int64)
        for target, tokens in zip(batch, rows, strict=True):
            target[: min(len(tokens), self.length)] = tokens[: self.length]
        return batch

    def _row(self, row: int) -> NDArray[np.int32]:
        if (start := int(self._starts[row])) >= 0:
            size = 4 * min(int(self._uncut[row]), self.length)
            return np.frombuffer(os.pread(self._file.fileno(), size, start), dtype=np.int32)
        tokens, start = self._tokenised(row), self._file.tell()
        self._file.write(tokens[: self.length].tobytes())
        self._file.flush()
        self._starts[row], self._uncut[row] = start, len(tokens)
        return tokens

    def _tokenised(self, row: int) -> NDArray[np.int32]:
        try:
            return self.tokeniser(self.example(row))
        except MemoryError:
            raise
        except Exception as error:  # a template can raise anything, and put the row into it
            raise InvalidInput(self._refusal(row, error)) from None

    def _refusal(self, row: int, error: Exception) -> str:
        stored = self._stored
        where = f"the row {stored.column('id')[row].as_py()!r} ({type(error).__name__})"
        if not stored.summary.has_messages:
            return f"The folder's tokenizer cannot read {where}. Check that it opens."
        return (
            f"The folder's chat template cannot render {where}. To see why, call "
            "tokenizer.apply_chat_template on that row. Many templates take no system message, or "
            "need the user and the assistant to take turns."
        )


class GenerationDataset(PreparedDataset):
    """A dataset for generation whose inputs are a saved model's tokens."""

    def __init__(self, stored: PreparedDataset, saved: SavedModel, length: int) -> None:
        super().__init__(stored.folder)
        self._stored, self._saved = stored, saved
        self.tokens = TokenRows(stored, saved, length)
        self.summary = self.summary.model_copy(update={"input_shape": [length + 1]})

    @cached_property
    def inputs(self) -> Any:
        """The `tokens`."""
        return self.tokens

    def texts(self, index: Index, part: int = 0) -> list[str]:
        """Gives the stored texts."""
        return self._stored.texts(index, part)

    def review(self, rows: Index) -> list[str]:
        """Refuses rows that the model cannot take, and says how many are cut or score nothing."""
        vocabulary = getattr(self._saved.built_config.get_text_config(), "vocab_size", UNSCORED)
        length, beyond, unscored = self.tokens.length, 0, 0
        for start in range(0, len(rows), _ROWS_A_READ):
            x = self.tokens[rows[start : start + _ROWS_A_READ]]
            beyond += int(((x != PADDING) & (x % UNSCORED >= vocabulary)).any(1).sum())
            unscored += int(((x == PADDING) | (x >= UNSCORED)).all(1).sum())
        if beyond:
            raise InvalidInput(
                f"{beyond} rows hold tokens beyond the model's vocabulary of {vocabulary}. Use the "
                "tokenizer that the model was trained with or, after adding tokens, call "
                "model.resize_token_embeddings(len(tokenizer))."
            )
        if unscored == len(rows):
            raise InvalidInput(
                f"No row has a token to predict within its first {length}. Raise the "
                "architecture's `max_length`, and check that the completions are not empty."
            )
        warnings, lengths = [], self.tokens.uncut_lengths(rows)
        if cut := int((lengths > length).sum()):
            warnings.append(
                f"{cut} of {len(rows)} rows are cut to their first {length} tokens, the "
                f"architecture's `max_length`; the longest has {lengths.max()}. No training and no "
                "audit reads the rest."
            )
        if unscored:
            warnings.append(
                f"{unscored} of {len(rows)} rows have no token to predict, because they are empty "
                "or their prompt fills `max_length`. The model learns nothing from them."
            )
        if self.summary.has_messages and self.tokens.tokeniser.reads_the_clock:
            warnings.append(
                f"The chat template asks for today's date. It is always given {_TODAY:%d %B %Y}, "
                "so that no result depends on the day."
            )
        return warnings
