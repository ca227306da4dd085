"""A text gets the answer that the pipeline of transformers gives it alone, whatever shares its batch."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

import neurofault as nf
from neurofault.io.fitting.attach import attach
from neurofault.io.models.load import as_model, save_model

START, FILL, END, UNKNOWN = "[START]", "[FILL]", "[END]", "[UNKNOWN]"
WORDS = list("abcdefghijklmnopqrstuvwxyz")
TEXTS = [" ".join(np.random.default_rng(row).choice(WORDS, 2 + row % 11)) for row in range(22)]
SIZES = {"vocab_size": 30, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}


def saved(kind="bert", tokenizer=None, **config):
    """A folder with a classifier of random weights, whose tokenizer puts START and END around a text."""
    numbers = {token: number for number, token in enumerate([START, FILL, END, UNKNOWN, *WORDS])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, UNKNOWN))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    single = f"{START} $A {END}"
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single=single, pair=f"{single} $B:1 {END}:1", special_tokens=[(START, 0), (END, 2)]
    )
    options = {"eos_token": END, "pad_token": FILL, "model_input_names": ["input_ids", "attention_mask"]}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **options | (tokenizer or {})).save_pretrained("model")
    settings = SIZES | TOKENS | {"num_labels": 3, "initializer_range": 0.7} | config
    made = transformers.AutoConfig.for_model(kind, **settings)
    transformers.AutoModelForSequenceClassification.from_config(made).save_pretrained("model")
    return "model"


def piped(rows, **options):
    pipeline = transformers.pipeline("text-classification", "model", device="cpu")
    answers = pipeline(rows, top_k=None, function_to_apply="none", **options)
    places = pipeline.model.config.label2id
    return torch.tensor(
        [[one["score"] for one in sorted(row, key=lambda one: places[one["label"]])] for row in answers]
    )


def assert_answers(model, rows, expected):
    with attach(as_model(model), nf.Data(rows, expected.argmax(1).numpy()), device="cpu") as subject:
        network = subject.network
        torch.testing.assert_close(network.logits(network.decode(np.array(rows))), expected, atol=1e-4, rtol=1e-4)
        assert not any("differ" in note or "compar" in note for note in subject.notes)


@pytest.mark.parametrize(
    ("kind", "tokenizer", "config"),
    [
        pytest.param("gpt2", {"padding_side": "left"}, {}, id="left padding"),
        pytest.param("bert", {"padding_side": "left"}, {}, id="left padding for an encoder"),
        pytest.param("gpt2", {"pad_token": END}, {"pad_token_id": None}, id="the end token as the pad"),
        pytest.param("gpt2", {"pad_token": END}, {"pad_token_id": 2}, id="the same in the configuration"),
        pytest.param("gpt2", {"pad_token": None}, {"pad_token_id": None}, id="no pad"),
        pytest.param("gpt2", {}, {"pad_token_id": -1}, id="a pad that is no token"),
        pytest.param(
            "xlnet",
            {"padding_side": "left"},
            {"d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 8},
            id="read at the last position",
        ),
        pytest.param("fnet", {}, {}, id="no mask"),
    ],
)
def test_padding_changes_no_answer(kind, tokenizer, config):
    assert_answers(saved(kind, tokenizer, **config), TEXTS, piped(TEXTS))


def test_a_decoder_without_a_pad_is_taken_from_python_and_left_unchanged():
    saved("gpt2", {"pad_token": None}, pad_token_id=None)
    module = transformers.AutoModelForSequenceClassification.from_pretrained("model")
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    assert_answers(nf.Model(module, tokenizer=tokenizer, input_shape=[40]), TEXTS, piped(TEXTS))
    assert module.config.pad_token_id is None
    assert tokenizer.backend_tokenizer.truncation is None


def test_neurons_are_read_and_gated_row_by_row_where_nothing_is_padded():
    with attach(as_model(saved("fnet")), nf.Data(TEXTS, np.arange(22) % 3), device="cpu") as subject:
        network = subject.network
        x = network.decode(np.array(TEXTS))
        gates = torch.rand(22, network.anatomy.neurons)
        together = network.run(x, read=network.all_layers, gates=gates)
        alone = [network.run(x[[row]], read=network.all_layers, gates=gates[[row]]) for row in range(22)]
    torch.testing.assert_close(together, tuple(map(torch.cat, zip(*alone, strict=True))), atol=1e-4, rtol=1e-4)


def test_loading_compares_with_each_text_alone(monkeypatch):
    monkeypatch.setattr("neurofault.io.fitting.texts.with_padding_tested", lambda reading: reading)
    notes = nf.inspect(saved("fnet"), nf.Data(TEXTS, np.arange(22) % 3)).notes
    assert any("differ from those of transformers on each text alone" in note for note in notes)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, input_ids, **more):
        return self.inner(input_ids, **more)


def test_pairs_keep_their_segments_through_a_wrapper_and_may_lack_a_second_text():
    model = nf.load_model(saved(tokenizer={"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}))
    pairs = [[text, TEXTS[-row] if row % 3 else ""] for row, text in enumerate(TEXTS)]
    expected = piped([{"text": first, "text_pair": second} for first, second in pairs])
    assert_answers(replace(model, module=Wrapper(model.module)), pairs, expected)


@pytest.mark.parametrize(("kind", "positions"), [("bert", 13), ("roberta", 15), ("gpt2", 13)])
def test_texts_are_cut_to_the_positions_that_the_model_has(kind, positions):
    saved(kind, max_position_embeddings=positions)
    assert_answers("model", TEXTS, piped(TEXTS, truncation=True, max_length=13))


def test_a_saved_model_has_the_tokenizer_that_it_came_with():
    model = nf.load_model(saved(), input_shape=[6])
    nf.inspect(model, nf.Data(TEXTS, np.arange(22) % 3))
    save_model(model, Path("copy"), False)
    assert json.loads(Path("copy/tokenizer.json").read_bytes()) == json.loads(Path("model/tokenizer.json").read_bytes())


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_regression_is_not_read_as_classes(outputs):
    saved(num_labels=outputs, problem_type="regression")
    with pytest.raises(nf.InputError, match="--tolerance"):
        nf.inspect("model", nf.Data(TEXTS, np.arange(22) % 2))
    assert "regression" in nf.inspect("model").output
    assert nf.inspect(nf.load_model("model", tolerance=1e-3), nf.Data(TEXTS, piped(TEXTS).numpy())).accuracy == 1


def test_a_module_from_python_has_the_task_and_the_names_of_its_configuration():
    names = ["yes", "no", "maybe"]
    model = nf.load_model(saved(id2label=dict(enumerate(names)), label2id={name: n for n, name in enumerate(names)}))
    bare = nf.Model(model.module, tokenizer=model.tokenizer)
    answers = piped(TEXTS).argmax(1).numpy()
    assert nf.inspect(bare, nf.Data(TEXTS, np.array(names)[answers])).accuracy == 1
    model.module.config.problem_type = "multi_label_classification"
    assert "each given or not" in nf.inspect(bare, nf.Data(TEXTS, np.eye(3)[answers])).output


def test_a_module_whose_inputs_no_tokenizer_gives_is_told_so():
    class Masked(nn.Module):
        def forward(self, mask):
            return mask

    model = nf.Model(Masked(), tokenizer=nf.load_model(saved()).tokenizer)
    with pytest.raises(nf.InputError, match="takes the inputs mask, and a tokenizer gives"):
        nf.inspect(model, nf.Data(TEXTS, np.arange(22) % 3))


def test_an_adapter_must_name_its_base():
    Path("adapter_config.json").write_text("{}")
    with pytest.raises(nf.InputError, match="base_model_name_or_path"):
        nf.load_model(".")


def test_weights_that_do_not_fit_the_configuration_are_named():
    file = Path(saved(), "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors | {"classifier.weight": torch.zeros(7, 8)}, file, {"format": "pt"})
    with pytest.raises(nf.InputError, match=r"classifier.weight has the shape \(7, 8\), and the model needs \(3, 8\)"):
        nf.load_model("model")
