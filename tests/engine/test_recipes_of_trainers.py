"""A recipe that is read from a real `Trainer`, or from its arguments, trains as it did."""

import json
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn

from tests.support import language, saved_models
from tests.support.loops import watching_rates
from unlearnd.client import RecipeCallback, recipe_from_trainer, recipe_from_training_arguments
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.network import Network
from unlearnd.engine.tasks import Classification
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The arguments do not tell")]

TOKENS = np.random.default_rng(0).integers(5, 45, size=(20, 6))
LABELS = (TOKENS[:, 0] > 24).astype(np.int64)
DATA = [
    {"input_ids": x, "labels": y} for x, y in zip(TOKENS.tolist(), LABELS.tolist(), strict=True)
]
USUAL = {"learning_rate": 0.01, "per_device_train_batch_size": 8, "use_cpu": True}
USUAL |= {"save_strategy": "no", "disable_tqdm": True, "report_to": []}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    saved_models.text_folder(folder, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    return folder


def load(base):
    return transformers.AutoModelForSequenceClassification.from_pretrained(base)


def trained(base, folder, kind=transformers.Trainer, model=None, callbacks=None, **given):
    arguments = transformers.TrainingArguments(folder, **USUAL | given)
    model = model or load(base)
    trainer = kind(model, arguments, train_dataset=DATA, eval_dataset=DATA[:4], callbacks=callbacks)
    with watching_rates() as rates:
        trainer.train()
    return trainer, rates


def retrained(read, base):
    recipe = Recipe.model_validate_json(json.dumps(read | {"init": "default"}))
    network = Network(load(base), lambda module, x: module(x).logits, True, built_in=False)
    model = Classifier(network, Preprocessing(), Classification().with_loss_of(recipe))
    with watching_rates() as rates:
        train(model, Rows(TOKENS, LABELS, np.arange(20)), recipe)
    return model.network, rates


def schedule(name, **settings):
    return {"lr_scheduler_type": name, "lr_scheduler_kwargs": settings or None, "warmup_steps": 2}


LENGTHS = {
    "the defaults": {},
    "a share of warm-up": {"warmup_steps": 0.3, "lr_scheduler_type": "cosine"},
    "max_steps": {"max_steps": 7, "warmup_steps": 2},
    "all warm-up": {"max_steps": 4, "warmup_steps": 10},
    "a fraction of an epoch": {"num_train_epochs": 2.4},
    "accumulation": {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2},
    "drop_last": {"dataloader_drop_last": True},
    "constant": schedule("constant"),
    "constant_with_warmup": schedule("constant_with_warmup"),
    "polynomial": schedule("polynomial", power=2, lr_end=1e-4),
    "inverse_sqrt": schedule("inverse_sqrt"),
    "cosine_with_restarts": schedule("cosine_with_restarts", num_cycles=2),
    "cosine_with_min_lr": schedule("cosine_with_min_lr", min_lr_rate=0.2),
    "warmup_stable_decay": schedule("warmup_stable_decay", num_decay_steps=3),
}


@pytest.mark.parametrize("name", LENGTHS)
def test_the_retrainings_rates_equal_the_trainers(base, tmp_path, name):
    trainer, rates = trained(base, tmp_path, **LENGTHS[name])
    read = recipe_from_trainer(trainer)
    assert read["init"] == str(base)
    for recipe in (read, recipe_from_training_arguments(trainer.args, rows=20)):
        assert retrained(recipe, base)[1] == pytest.approx(rates, rel=1e-8, abs=1e-14)


ADAM = {"adam_epsilon": 1e-3, "adam_beta1": 0.7, "weight_decay": 2.0, "max_grad_norm": 0.1}
STEPS = {
    "adamw": ADAM | {"label_smoothing_factor": 0.2},
    "sgd": {"optim": "sgd", "optim_args": "momentum=0.5", "learning_rate": 0.5},
    "rmsprop": {"optim": "rmsprop", "optim_args": "alpha=0.5,eps=0.01"},
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_on_all_rows_give_the_trainers_weights(base, tmp_path, name):
    whole = {"per_device_train_batch_size": 20, "num_train_epochs": 4}
    trainer, _ = trained(base, tmp_path, **whole | STEPS[name])
    for recipe in (recipe_from_trainer(trainer), recipe_from_training_arguments(trainer.args)):
        ours = retrained(recipe, base)[0].state_dict()
        torch.testing.assert_close(ours, trainer.model.state_dict(), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("smoothing", [0, 0.2])  # the Trainer's own smoothing takes the mean
@pytest.mark.parametrize("given", [ADAM, {"optim": "sgd", "max_grad_norm": 0}])
def test_accumulated_gradients_have_the_trainers_size(base, tmp_path, given, smoothing):
    parts = {"per_device_train_batch_size": 5, "gradient_accumulation_steps": 4}
    trainer, _ = trained(base, tmp_path, **given, **parts, label_smoothing_factor=smoothing)
    ours = retrained(recipe_from_trainer(trainer), base)[0].state_dict()
    torch.testing.assert_close(ours, trainer.model.state_dict(), atol=2e-6, rtol=1e-4)
    with pytest.warns(match="added up") if given is ADAM else pytest.raises(InvalidInput):
        recipe_from_training_arguments(trainer.args)


def test_the_callback_knows_a_plateau_and_the_start(base, tmp_path):
    plateau = schedule("reduce_lr_on_plateau", patience=0, threshold=0.9)
    given = plateau | {"eval_strategy": "epoch", "metric_for_best_model": "loss"}
    with pytest.raises(InvalidInput, match="RecipeCallback"):
        recipe_from_trainer(trained(base, tmp_path, **given)[0])

    model = load(base)
    model.bert.embeddings.requires_grad_(False)
    trainer, rates = trained(base, tmp_path, model=model, callbacks=[RecipeCallback()], **given)
    read = recipe_from_trainer(trainer)
    assert read["frozen"] == ["bert.embeddings"]
    assert len(set(rates)) == 2
    assert retrained(read, base)[1] == pytest.approx(rates)
    torch.testing.assert_close(load(read["init"]).state_dict(), load(base).state_dict())


def test_the_recipe_ends_at_the_best_model_and_spans_a_resumed_training(base, tmp_path):
    every = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    worst = {"metric_for_best_model": "loss", "greater_is_better": True}
    trainer, rates = trained(base, tmp_path, load_best_model_at_end=True, **every, **worst)
    best = trainer.state.best_global_step
    assert best < len(rates)
    assert retrained(recipe_from_trainer(trainer), base)[1] == pytest.approx(rates[:best])

    arguments, callbacks = transformers.TrainingArguments(tmp_path, **USUAL), [RecipeCallback()]
    for source, init in [(base, str(base)), (tmp_path / "checkpoint-4", None)]:
        resumed = transformers.Trainer(load(source), arguments, None, DATA, callbacks=callbacks)
        resumed.train(str(tmp_path / "checkpoint-4"))
        read = recipe_from_trainer(resumed)
        assert (read.get("init"), read.get("needs_init")) == (init, None if init else True)
        assert retrained(read, base)[1] == pytest.approx(rates)

    resumed.train()
    with pytest.raises(InvalidInput, match="several calls"):
        recipe_from_trainer(resumed)


def test_a_trainers_own_loss_must_be_passed(base, tmp_path):
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0]))

    class Weighted(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            return loss(model(inputs["input_ids"]).logits, inputs["labels"])

    trainer, _ = trained(base, tmp_path, Weighted, **ADAM, per_device_train_batch_size=20)
    with pytest.raises(InvalidInput, match="as `loss`"):
        recipe_from_trainer(trainer)
    ours = retrained(recipe_from_trainer(trainer, loss=loss), base)[0].state_dict()
    torch.testing.assert_close(ours, trainer.model.state_dict(), atol=2e-5, rtol=1e-4)


def arguments_with(tmp_path, **changes):
    real = transformers.TrainingArguments(tmp_path, **USUAL)
    return SimpleNamespace(**vars(real) | {"train_batch_size": 8, "world_size": 1} | changes)


def test_a_batch_spans_all_processes(tmp_path):
    arguments = arguments_with(tmp_path, world_size=4, gradient_accumulation_steps=2, max_steps=50)
    with pytest.raises(InvalidInput, match="`rows`"):
        recipe_from_training_arguments(arguments)
    read = recipe_from_training_arguments(arguments, rows=640)
    assert (read["batch_size"], read["epochs"]) == (64, 5)
    arguments.accelerator_config.split_batches = True
    assert recipe_from_training_arguments(arguments, rows=640)["batch_size"] == 16


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("neftune_noise_alpha", 5),
        ("train_sampling_strategy", "sequential"),
        ("deepspeed", "zero.json"),
        ("optim", "adamw_bnb_8bit"),
        ("load_best_model_at_end", True),
        ("auto_find_batch_size", True),
    ],
)
def test_other_arguments_are_refused_unless_ignored(tmp_path, name, value):
    arguments = arguments_with(tmp_path, **{name: value})
    with pytest.raises(InvalidInput, match=name):
        recipe_from_training_arguments(arguments)
    assert recipe_from_training_arguments(arguments, ignore=[name])["optimizer"] == "adamw"


@pytest.mark.parametrize("is_an_adapter", [False, True])
def test_a_causal_models_recipe_takes_the_trainers_steps(tmp_path, is_an_adapter):
    language.base_folder(tmp_path / "base")
    data = language.dataset(tmp_path, language.corpus(train=4, val=0, test=0))
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    if is_an_adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, bias="all", task_type="CAUSAL_LM"))
    start = {key: value.clone() for key, value in model.state_dict().items()}
    batch = language.library_batch(language.opened(data, tmp_path / "base").rows.whole().x)
    rows = [{name: values[row].tolist() for name, values in batch.items()} for row in range(12)]
    given = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 4, "optim": "sgd"}
    arguments = transformers.TrainingArguments(
        tmp_path / "out", **USUAL | given | {"learning_rate": 0.5, "weight_decay": 0.1}
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train()

    read = json.loads(json.dumps(recipe_from_trainer(trainer)))
    assert (read.pop("init"), read["gradient_accumulation_steps"]) == (str(tmp_path / "base"), 4)
    unsaid = {"schedule": "constant", "warmup_epochs": 0}
    case = language.opened(data, init=tmp_path / "base", **unsaid | read)
    ours, prefix = case.factory.fresh(), "base_model.model." * is_an_adapter
    ours.network.load_state_dict({key: start[prefix + key] for key in ours.network.state_dict()})
    train(ours, case.rows, case.factory.recipe)
    for key, value in ours.network.state_dict().items():
        torch.testing.assert_close(value, model.state_dict()[prefix + key], msg=key)


def test_packing_is_refused_by_name(tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, **USUAL, gradient_accumulation_steps=2)
    arguments.packing = False  # as TRL's SFTConfig has it
    assert recipe_from_training_arguments(arguments)["gradient_accumulation_steps"] == 2
    arguments.packing = True
    with pytest.raises(InvalidInput, match="cannot state this training's packing"):
        recipe_from_training_arguments(arguments)
