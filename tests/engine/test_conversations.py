"""A generation dataset's tokens. The expected ones are those of TRL 1.21's `SFTTrainer`."""

import json
import shutil
import string

import numpy as np
import pytest

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.ingest.prepare import prepare_dataset
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.conversations import GenerationDataset
from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.tasks.generation import UNSCORED

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TOKENS = ["<s>", "</s>", *string.printable, " b"]
TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools[0].name }}.{% endif %}{{ mood }}"
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
HI, HO = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}
SHAREGPT = [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "ho"}]
# A bar stands before the first token that is scored.
AS_IN_TRL = [
    ({"text": "a b"}, 20, "<s>|a b</s>"),
    ({"text": "<s>ab</s>"}, 20, "<s>|ab</s>"),
    ({"text": "abcdef"}, 4, "<s>|abc"),
    ({"prompt": "a:", "completion": " b"}, 20, "<s>a:| b</s>"),
    ({"prompt": "a ", "completion": "bc"}, 20, "<s>a| bc</s>"),
    ({"prompt": "", "completion": "c</s>"}, 20, "<s>|c</s>"),
    ({"prompt": "ac", "completion": "def"}, 5, "<s>ac|de"),
    ({"prompt": [HI], "completion": [HO]}, 20, "<s>u:hi</s>a:|ho</s>"),
    ({"messages": [HI, HO]}, 20, "<s>|u:hi</s>a:ho</s>"),
    ({"conversations": SHAREGPT}, 20, "<s>|h:hi</s>g:ho</s>"),
    (
        {"messages": [HI], "tools": [{"name": "t"}], "chat_template_kwargs": {"mood": "!"}},
        20,
        "<s>|t.!u:hi</s>",
    ),
]


def tokenizer_with(template):
    vocabulary = {token: n for n, token in enumerate(TOKENS)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [(" ", "b")]))
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    inner.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template
    )


@pytest.fixture
def view(tmp_path_factory):
    def view(rows, length=40, template=TEMPLATE, vocabulary=200):
        folder = tmp_path_factory.mktemp("view")
        tokenizer_with(None).save_pretrained(folder / "model")
        settings = folder / "model" / "tokenizer_config.json"  # where older folders have it
        settings.write_text(
            json.dumps(json.loads(settings.read_text()) | {"chat_template": template})
        )
        transformers.LlamaConfig(vocab_size=vocabulary).save_pretrained(folder / "model")
        archive = shutil.make_archive(folder / "model", "zip", folder / "model")
        (folder / "rows").write_text(json.dumps(rows))
        stored = prepare_dataset(folder / "rows", folder / "data", ReadOptions(task="generation"))
        saved = SavedModel(folder / archive, pictures=False, task=None)
        return GenerationDataset(stored, saved, length)

    return view


def spelt(row):
    assert row[-1] == PADDING
    words = [TOKENS[token % UNSCORED] for token in row[row != PADDING]]
    unscored = int((row >= UNSCORED).sum())
    assert (row[:unscored] >= UNSCORED).all()
    return "".join([*words[:unscored], "|", *words[unscored:]])


@pytest.mark.parametrize(("row", "length", "expected"), AS_IN_TRL)
def test_rows_have_the_tokens_and_the_mask_of_trl(view, row, length, expected):
    other = {"prompt": "x", "completion": "y"} if row.get("prompt") == "" else row
    data = view([other, row], length)
    first = data.inputs[np.array([1, 0])]
    assert (first.shape, first.dtype) == ((2, length + 1), np.int64)
    assert spelt(first[0]) == expected
    data.tokens.tokeniser = None  # a second reading needs none
    assert (data.inputs[1] == first[0]).all()
    assert (data.inputs[np.arange(2)] == first[::-1]).all()


@pytest.mark.parametrize(
    ("row", "prompt", "other"),
    [
        ({"text": "one two six ten"}, "<s>one two", "<s>one two| no</s>"),
        ({"prompt": "q:", "completion": "a"}, "<s>q:", "<s>q:|no</s>"),
        ({"prompt": [HI], "completion": [HO]}, "<s>u:hi</s>a:", "<s>u:hi</s>a:|no</s>"),
        ({"messages": [HI, HO, HI]}, "<s>u:hi</s>a:", "<s>u:hi</s>a:|no</s>"),
    ],
)
def test_every_form_has_a_prompt_that_takes_other_completions(view, row, prompt, other):
    tokens = view([row]).tokens
    assert "".join(TOKENS[token] for token in tokens.prompt_tokens(0)) == prompt
    assert spelt(tokens.with_completions(np.arange(1), ["no"])[0]) == other


def test_rows_from_outside_are_encoded_as_the_datasets_are(view):
    plain, chat = view([{"text": "a"}]).tokens, view([{"messages": [HI]}]).tokens
    assert spelt(plain.encode(["hi"], ["ho"])[0]) == "<s>hi|ho</s>"
    assert spelt(chat.encode(["hi"], ["ho"])[0]) == "<s>u:hi</s>a:|ho</s>"


def test_the_user_is_told_how_many_rows_are_cut_and_score_nothing(view):
    pairs = [("a", "c"), ("a", "cdefg"), ("acdefghi", "j")]
    data = view([{"prompt": prompt, "completion": answer} for prompt, answer in pairs], length=4)
    cut, unscored = data.review(np.arange(3))
    assert cut.startswith("2 of 3 rows are cut to their first 4 tokens")
    assert "the longest has 11" in cut
    assert unscored.startswith("1 of 3 rows have no token to predict")
    assert data.review(np.arange(1)) == []
    with pytest.raises(InvalidInput, match="No row has a token to predict"):
        data.review(np.array([2]))
    with pytest.raises(InvalidInput, match="1 rows hold tokens beyond"):
        view([{"text": "0"}, {"text": "z"}], vocabulary=10).review(np.arange(2))


def test_a_templates_clock_stands_still(view):
    template = "  {% if strftime_now is defined %}{{ strftime_now('%d %b %Y, %A') }}{% endif %}"
    data = view([{"messages": [HI]}], template=template)
    assert spelt(data.inputs[0]) == "2|6 Jul 2024, Friday"
    assert "26 July 2024" in data.review(np.arange(1))[0]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{{ raise_exception(messages[0].content) }}", r"render the row '0' \(TemplateError\)"),
        ("{{ messages.pop() }}", "SecurityError"),
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{% if %}", "TemplateSyntaxError"),
    ],
)
def test_a_template_that_fails_is_refused_without_the_rows_text(view, template, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        view([{"messages": [HI | {"content": "555-0142"}]}], template=template).review(np.arange(1))
    assert "555" not in str(refusal.value)
    assert refusal.value.__cause__ is None
