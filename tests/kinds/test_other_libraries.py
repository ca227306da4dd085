"""Models of timm, Lightning and PEFT, and exports of text models. Each score is held against the library's own."""

import copy
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import reviews
import torch
import transformers
from onnxruntime import quantization
from PIL import Image
from support import unseen
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neurofault as nf
from neurofault.io.models.load import save_model

TEXTS, _ = reviews.reviews(60, 0)
NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def answers(module, tokenizer):
    with torch.no_grad():
        return module(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.argmax(1).numpy()


# ONNX exports of text models.


class Logits(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, tokens, mask, segments=None):
        return self.module(input_ids=tokens, attention_mask=mask, token_type_ids=segments).logits


def export(path, names=NAMES, length=None):
    model = reviews.bert()
    padding = {"padding": "max_length", "max_length": length} if length else {"padding": True}
    example = model.tokenizer(TEXTS[:2], return_tensors="pt", **padding)
    inputs = tuple(example[name] for name in NAMES[: len(names)])
    axes = {name: {0: "rows"} if length else {0: "rows", 1: "tokens"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Logits(model.module).eval(), inputs, path, input_names=names, dynamic_axes=axes, dynamo=False)
    return path


def served(path):
    session = onnxruntime.InferenceSession(path)
    rows = [dict(reviews.bert().tokenizer([text], return_tensors="np")) for text in TEXTS]
    return np.array([session.run(None, row)[0].argmax() for row in rows])


@pytest.mark.parametrize(("names", "length"), [(NAMES, None), (["ids", "mask"], None), (["a", "b"], 20)])
def test_a_text_export_answers_as_its_source(names, length):
    model = reviews.bert()
    model.tokenizer.save_pretrained("tokenizer")
    exported = nf.load_model(export("m.onnx", names, length), tokenizer="tokenizer")
    suite = nf.generate(exported, (TEXTS, answers(model.module, model.tokenizer)), seeds=4)
    assert (suite.accuracy, suite.notes) == (1, ())
    assert suite.broken


def test_a_folder_of_optimum_brings_its_tokenizer_and_its_classes():
    reviews.bert().tokenizer.save_pretrained("served")
    reviews.bert().module.config.save_pretrained("served")
    labels = np.array(["negative", "positive"])[served(export("served/model.onnx"))]
    result = nf.inspect("served", (TEXTS, labels))
    assert (result.score, result.notes) == (1, ())


def test_a_quantized_text_export_runs_in_onnxruntime():
    quantization.quantize_dynamic(export("m.onnx"), "int8.onnx", op_types_to_quantize=["MatMul"])
    model = nf.load_model("int8.onnx", tokenizer=reviews.bert().tokenizer)
    assert nf.inspect(model, (TEXTS, served("int8.onnx")), batch_size=1).score == 1


def test_diff_finds_no_difference_in_a_faithful_text_export():
    result = nf.diff(reviews.bert(), reviews.reviews(60, 0), against=export("m.onnx"), seeds=1)
    assert (result.disagree, result.layers) == (0, [])


def test_inputs_that_have_changed_places_are_named_by_diff_and_by_diagnose():
    path = export("m.onnx", ["input_ids", "token_type_ids", "attention_mask"])
    source = reviews.bert()
    result = nf.diff(source, (TEXTS, answers(source.module, source.tokenizer)), against=path, seeds=1)
    assert result.against_accuracy == np.mean(served(path) == answers(source.module, source.tokenizer))
    assert "the inputs token_type_ids and attention_mask have changed places" in str(result)

    data = reviews.reviews(300, 0)
    exported = nf.load_model(path, tokenizer=source.tokenizer)
    (finding,) = nf.diagnose(exported, data, cause="tokenizer", skip="neuron,shortcut").findings
    assert finding.details["flags"] == ["--swap-inputs", "token_type_ids,attention_mask"]
    cured = nf.load_model(exported, swap_inputs=["token_type_ids", "attention_mask"])
    assert nf.inspect(cured, data).score == nf.inspect(source, data).score


# PEFT.


def lora(**settings):
    """A base without a head, and an adapter for it with random changes."""
    peft = pytest.importorskip("peft")
    model = reviews.bert()
    model.module.bert.save_pretrained("base")
    model.tokenizer.save_pretrained("base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(str(Path("base").absolute()), num_labels=3)
    config = peft.LoraConfig(r=2, target_modules=["query", "value"], init_lora_weights=False, **settings)
    tuned = peft.get_peft_model(base, config).eval()
    tuned.save_pretrained("tuned")
    return tuned, model.tokenizer


def test_an_adapter_answers_as_in_peft_and_is_saved_as_a_whole_model():
    expected = answers(*lora(task_type="SEQ_CLS"))
    assert len(set(expected)) > 1
    assert nf.inspect("tuned", (TEXTS, expected)).score == 1
    save_model(nf.load_model("tuned"), Path("merged"), force=False)
    merged = transformers.AutoModelForSequenceClassification.from_pretrained("merged")
    assert np.array_equal(answers(merged, reviews.bert().tokenizer), expected)


def test_a_folder_without_its_head_is_refused_and_diagnosed():
    model = reviews.bert()
    state = {key: value for key, value in model.module.state_dict().items() if "classifier" not in key}
    model.module.save_pretrained("m", state_dict=state)
    model.tokenizer.save_pretrained("m")
    with pytest.raises(nf.InputError, match="has no weights for classifier"):
        nf.load_model("m")
    (finding,) = nf.diagnose("m", reviews.reviews(200, 0), cause="weights").findings
    assert finding.details["layers"] == ["classifier"]
    assert "the checkpoint has no such keys" in finding.evidence


# Lightning.

LIGHTNING = """
import lightning, torch

class Lit(lightning.LightningModule):
    def __init__(self, width, slope=1.0):
        super().__init__()
        self.save_hyperparameters()
        self.first, self.last = torch.nn.Linear(784, width), torch.nn.Linear(width, 10)

    def forward(self, x):
        return self.last(torch.nn.functional.leaky_relu(self.first(x.flatten(1)), self.hparams.slope))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)
"""


def test_a_lightning_checkpoint_brings_its_arguments():
    lightning = pytest.importorskip("lightning")
    Path("lit.py").write_text(LIGHTNING)
    names = {"__name__": "lit"}
    exec(LIGHTNING, names)
    x, y = torch.tensor(unseen(200).x) / 255, torch.tensor(unseen(200).y)
    trainer = lightning.Trainer(max_steps=5, barebones=True, accelerator="cpu")
    with warnings.catch_warnings(action="ignore"):
        trainer.fit(names["Lit"](12, slope=-0.5), DataLoader(TensorDataset(x, y), 40))
    trainer.save_checkpoint("last.ckpt")
    expected = names["Lit"].load_from_checkpoint("last.ckpt")(x).argmax(1)
    assert nf.inspect(nf.load_model("lit.py:Lit", weights="last.ckpt"), (x, expected)).score == 1


# timm.


def test_a_folder_of_timm_brings_its_preprocessing():
    timm = pytest.importorskip("timm", reason="timm needs torchvision; CONTRIBUTING.md says how to test it")
    settings = {"input_size": (3, 48, 48), "crop_pct": 0.8, "interpolation": "bicubic", "mean": (0.3, 0.5, 0.4)}
    module = timm.create_model("resnet10t", num_classes=3, pretrained_cfg_overlay=settings)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    draw = np.random.default_rng(0)
    images = [Image.fromarray(draw.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((90, 70)) for _ in range(40)]
    x = torch.stack([transform(image) for image in images])
    with torch.no_grad():
        module.fc.bias -= module.eval()(x).mean(0)
        expected = module(x).argmax(1)
    timm.models.save_for_hf(copy.deepcopy(module), "m", {"label_names": list("abc")}, safe_serialization=True)
    for row, (image, label) in enumerate(zip(images, expected, strict=True)):
        Path(f"val/{'abc'[label]}").mkdir(parents=True, exist_ok=True)
        image.save(f"val/{'abc'[label]}/{row}.png")

    save_model(nf.load_model("m"), Path("again"), force=False)
    assert len(expected.unique()) == 3
    for model, data in (("m", "val"), ("again", "val"), ("m", (x, expected))):
        assert nf.inspect(model, data).score == 1
