import json

import cloudpickle
import numpy as np
import pytest
import torch
import transformers
from core import zoo
from core.checks import close
from PIL import Image

from neurofault.core import with_weights
from neurofault.core.errors import InputError
from neurofault.io.data.load import load_data
from neurofault.io.fitting.attach import attach
from neurofault.io.models.load import load_model, save_model
from neurofault.runtime import pytorch as backend

NAMES = ["tench, Tinca tinca", "cat", "dog", "sea lion"]
PROCESSORS = {
    "squeeze": lambda: transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}),
    "crop share": lambda: transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}, crop_pct=0.875),
    "centre crop": lambda: transformers.BitImageProcessorPil(
        size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16}
    ),
    "squeeze and crop": lambda: transformers.DeiTImageProcessorPil(
        size={"height": 20, "width": 20}, crop_size={"height": 16, "width": 16}
    ),
    "raw": lambda: transformers.ViTImageProcessorPil(size=16, do_rescale=False, do_normalize=False),
    "blue first": lambda: transformers.MobileViTImageProcessorPil(
        size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16}
    ),
}


def folder_with(processor, path):
    module = zoo.hub_resnet()[0].eval()
    module.config.id2label = dict(enumerate(NAMES))
    module.save_pretrained(path)
    processor.save_pretrained(path)
    return module


@pytest.fixture
def photos(tmp_path):
    for name, shape in {"sea_lion": (37, 53, 3), "tench": (61, 30, 3)}.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / name / "a.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("kind", PROCESSORS)
def test_preprocessing_and_class_names_come_from_the_models_configuration(kind, photos, tmp_path):
    processor = PROCESSORS[kind]()
    module = folder_with(processor, tmp_path / "model")
    expected = processor([Image.open(file) for file in sorted(photos.glob("*/*"))], return_tensors="pt").pixel_values
    model, seen = load_model(tmp_path / "model"), []
    model.module.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    with attach(model, load_data(photos)) as subject:
        close(subject.network.logits(subject.tensors(np.arange(2))[0]), module(expected.float()).logits)
        close(seen[-1], expected.float())
        assert subject.y.tolist() == [3, 0]


def test_a_changed_model_is_a_folder_that_transformers_loads_and_is_sent_to_workers(photos, tmp_path):
    module = folder_with(PROCESSORS["squeeze"](), tmp_path / "in")
    model, weights = load_model(tmp_path / "in"), {"classifier.1.bias": torch.ones(4)}
    with attach(model, load_data(photos)) as subject:
        network, x = subject.network, subject.tensors(np.arange(2))[0]
        with backend.running(cloudpickle.loads(cloudpickle.dumps(network.portable()))) as copy:
            close(copy.run(x, read=[1])[1], network.run(x, read=[1])[1])
    save_model(with_weights(model, weights), tmp_path / "out", False)
    for name, expected in {"out": module.state_dict() | weights, "in": module.state_dict()}.items():
        found = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / name)
        torch.testing.assert_close(found.state_dict(), expected, rtol=0, atol=0)
        assert transformers.ViTImageProcessorPil.from_pretrained(tmp_path / name).size["height"] == 16
    with pytest.raises(InputError, match="never replaced"):
        save_model(model, tmp_path / "in", True)


def test_remote_code_needs_trust(tmp_path):
    folder_with(PROCESSORS["squeeze"](), tmp_path)
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Net"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(InputError, match=r"own Python code.*--trust"):
        load_model(tmp_path)


def test_a_folder_without_a_head_or_a_processor_says_so(tmp_path):
    module = folder_with(PROCESSORS["squeeze"](), tmp_path)
    classifier_config = (tmp_path / "config.json").read_text()
    module.resnet.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(classifier_config)
    with pytest.raises(InputError, match="no weights for classifier"):
        load_model(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=r"preprocessor_config\.json.*save_pretrained"):
        load_model(tmp_path)


def test_a_sharded_folder_is_saved_in_shards_with_changed_buffers_and_the_usual_permissions(tmp_path):
    module = zoo.hub_resnet()[0]
    module.save_pretrained(tmp_path / "in", max_shard_size=1000)
    PROCESSORS["squeeze"]().save_pretrained(tmp_path / "in")
    model = with_weights(load_model(tmp_path / "in"), {})
    change = {name: tensor + 1 for name, tensor in module.named_buffers() if "running_mean" in name}
    model.module.load_state_dict(change, strict=False)
    save_model(model, tmp_path / "out", False)
    assert len(list(tmp_path.glob("out/model-*.safetensors"))) > 1
    assert {file.stat().st_mode for file in tmp_path.glob("out/*")} == {(tmp_path / "in/config.json").stat().st_mode}
    found = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(found.state_dict(), module.state_dict() | change, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("config", "architecture", "what"),
    [
        ("DetrConfig", "DetrForSegmentation", "a segmenter of instances or prompts"),
        ("GPT2Config", "GPT2LMHeadModel", "a text model"),
        ("Wav2Vec2Config", "Wav2Vec2ForSequenceClassification", "an audio model"),
    ],
)
def test_a_model_for_another_task_is_told_what_it_is(config, architecture, what, tmp_path):
    getattr(transformers, config)(architectures=[architecture]).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=rf"is {what} \({architecture}\).*(file\.py:name|SequenceClassification)"):
        load_model(tmp_path)


def test_weights_that_the_model_has_no_place_for_are_counted(tmp_path):
    module = folder_with(PROCESSORS["squeeze"](), tmp_path)
    assert load_model(tmp_path).guesses == ()
    module.second_head = torch.nn.Linear(2, 2)
    module.save_pretrained(tmp_path)
    (guess,) = load_model(tmp_path).guesses
    assert guess.doubtful
    assert "2 of the tensors" in guess.sentence
