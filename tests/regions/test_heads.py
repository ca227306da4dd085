"""Each usual head gives the same boxes or masks."""

import numpy as np
import pytest
import rectangles
import torch
import torch.nn.functional as F
import transformers
from rectangles import Dense, Detector, Segmenter, centred
from torch import nn

import neurofault as nf

SIDE = 96
CELLS = torch.cat(
    [F.pad(torch.cartesian_prod(*[torch.arange(SIDE // s)] * 2).flip(1), (0, 1), value=s) for s in (8, 16, 32)]
)


def on_grid(boxes, scores, anchors=1):
    """The candidates take the places of the first cells. The others have a box about their cell, and no score."""
    usual = torch.cat([(CELLS[:, :2] + 0.5) * CELLS[:, 2:], CELLS[:, 2:].expand(-1, 2)], 1).repeat(anchors, 1)
    rest = F.pad(usual[3:], (0, 3)).expand(len(boxes), -1, -1)
    return torch.cat([torch.cat([centred(boxes), scores], 2), rest], 1)


def with_objectness(out):
    return torch.cat([out[..., :4], out[..., 4:].amax(2, keepdim=True), (out[..., 4:] > 0).float()], 2)


def yolox(boxes, scores):
    out = with_objectness(on_grid(boxes, scores))
    raw = torch.cat([out[..., :2] / CELLS[:, 2:] - CELLS[:, :2], (out[..., 2:4] / CELLS[:, 2:]).log()], 2)
    return torch.cat([raw, out[..., 4:]], 2)


def classes_of(scores):
    return torch.arange(3.0).expand(len(scores), -1)


HEADS = {
    "YOLOX": yolox,
    "YOLOX, decoded": lambda *both: with_objectness(on_grid(*both)),
    "YOLOv5": lambda *both: with_objectness(on_grid(*both, anchors=3)),
    "YOLOv8": lambda *both: on_grid(*both).transpose(1, 2),
    "YOLOv8 in shares": lambda *both: (on_grid(*both) / torch.tensor([SIDE] * 4 + [1] * 3)).transpose(1, 2),
    "YOLOv8 with its maps": lambda *both: (on_grid(*both).transpose(1, 2), [both[0][..., None]]),
    "YOLOv8, transposed": on_grid,
    "end to end": lambda b, s: torch.cat([b, s.amax(2, keepdim=True), classes_of(s)[..., None]], 2),
    "boxes and scores": lambda b, s: (s, b),
    "boxes, scores and classes": lambda b, s: (b / SIDE, classes_of(s), s.amax(2)),
    "with a count": lambda b, s: (torch.full((len(b), 1), 3), b, s.amax(2), classes_of(s).int()),
    "MMDeploy": lambda b, s: {"dets": torch.cat([b, s.amax(2, keepdim=True)], 2), "labels": classes_of(s).long()},
    "queries": lambda b, s: {"logits": s.logit(1e-6), "pred_boxes": centred(b) / SIDE},
}


def score(module, folder, resize=None, **options):
    model = nf.Model(module, input_shape=(3, SIDE, SIDE), **options)
    return nf.inspect(model, nf.load_data(folder / "instances.json", resize=resize, limit=12)).score


@pytest.fixture(scope="module")
def plain(folder):
    """Resizing blurs the edges, so it is less than 1."""
    found = score(Detector(), folder)
    assert found > 0.85
    return found


@pytest.mark.parametrize("head", HEADS)
def test_a_usual_head_is_read_without_options(folder, plain, head):
    options = {"classes": rectangles.NAMES} if head == "queries" else {}
    assert score(Dense(HEADS[head]), folder, **options) == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("resize", ["letterbox-middle", "squeeze"])
def test_the_boxes_follow_each_framing(folder, resize):
    assert score(Dense(yolox), folder, resize) > 0.85


def test_an_unknown_head_asks_for_decode_which_may_use_torch_or_numpy(folder, plain):
    module = Dense(lambda boxes, scores: (boxes.flatten(1), scores.flatten(1)))
    with pytest.raises(nf.InputError, match=r"0: \(2, 12\), 1: \(2, 9\).*--decode"):
        score(module, folder)

    def with_numpy(outputs):
        return outputs[0].astype(np.float64).reshape(-1, 3, 4), outputs[1].reshape(-1, 3, 3)

    assert score(module, folder, decode=with_numpy) == pytest.approx(plain, abs=0.01)
    assert score(module, folder, decode=lambda out: (out[0].view(-1, 3, 4), out[1].view(-1, 3, 3))) == pytest.approx(
        plain, abs=0.01
    )
    with pytest.raises(nf.InputError, match=r"returned shapes \(2, 12\)"):
        score(module, folder, decode=lambda out: out)


class Changed(Segmenter):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        return self.change(super().forward(x))


MAPS = {
    "logits": lambda out: out,
    "channels last": lambda out: out.movedim(1, -1),
    "probabilities": lambda out: out.softmax(1),
    "classes": lambda out: out.argmax(1),
    "classes as floats": lambda out: out.argmax(1, keepdim=True).float(),
}


@pytest.mark.parametrize("size", [None, SIDE])
@pytest.mark.parametrize("form", MAPS)
def test_a_map_is_read_in_each_form(folder, form, size):
    data = nf.load_data(folder / "images", masks=folder / "masks", size=size, resize=size and "letterbox", limit=6)
    assert nf.inspect(Changed(MAPS[form]), data).score > (0.93 if size else 0.9999)


@pytest.mark.parametrize("activation", [nn.Identity(), nn.Sigmoid()])
def test_one_channel_is_the_white_of_black_and_white_masks(folder, tmp_path, activation):
    masks = rectangles.masks_as(folder, tmp_path / "white", lambda mask: 255 * (mask == 1))
    module = Changed(lambda out: activation(out[:, 1:2] - out[:, :1]))
    result = nf.diagnose(module, nf.load_data(folder / "images", masks=masks), cause="class-order")
    assert [score["name"] for score in result.class_scores] in (["0", "255"], ["255", "0"])
    assert result.score == 1


def test_a_network_that_needs_sides_of_32_gets_them(folder):
    module = Changed(lambda out: out + 0 * F.interpolate(F.avg_pool2d(out, 32), scale_factor=32))
    assert nf.inspect(module, nf.load_data(folder / "images", masks=folder / "masks", limit=8)).score > 0.9


def test_an_onnx_detector_has_its_classes_by_the_names_in_the_file(folder, plain, tmp_path):
    import onnx

    class Reversed(Dense):
        def forward(self, x):
            boxes, scores = rectangles.Candidates.forward(self, x)
            return on_grid(boxes, scores[..., None] * torch.eye(3).flip(1)).transpose(1, 2)

    path = tmp_path / "yolo.onnx"
    torch.onnx.export(Reversed(None).eval(), (torch.zeros(1, 3, SIDE, SIDE),), path, dynamo=False)
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"task": "detect", "names": "{0: 'Blue', 1: 'green', 2: 'red'}"})
    onnx.save(proto, path)
    assert nf.inspect(path, nf.load_data(folder / "data.yaml", limit=12)).score == pytest.approx(plain, abs=0.01)


def test_an_onnx_export_without_a_batch_axis_is_run_image_by_image(folder, plain, tmp_path):
    class One(rectangles.Candidates):
        def forward(self, x):
            boxes, scores = super().forward(x)
            labels = (scores[0] > 0.01).nonzero()[:, 0]
            return boxes[0, labels], labels + 1, scores[0, labels]

    path = tmp_path / "rcnn.onnx"
    torch.onnx.export(One().eval(), (torch.rand(1, 3, SIDE, SIDE),), path, dynamo=False)
    assert nf.inspect(path, nf.load_data(folder, limit=12)).score == pytest.approx(plain, abs=0.01)


def test_a_hugging_face_detector_gives_the_boxes_of_its_own_processor(folder, tmp_path):
    from PIL import Image

    from neurofault.io.fitting.attach import attach

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.YolosConfig(
        **sizes, image_size=(64, 64), num_detection_tokens=5, id2label=dict(enumerate(rectangles.NAMES))
    )
    module = transformers.YolosForObjectDetection(config).eval()
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    for part in (module, processor):
        part.save_pretrained(tmp_path)
    with attach(nf.load_model(tmp_path), nf.load_data(folder, limit=4)) as subject:
        assert subject.notes == []
        answers = subject.evaluation.answer[:, :5]
        frames = subject.y[:, 0]
    for file, answer, frame in zip(sorted((folder / "images").iterdir()), answers, frames, strict=False):
        out = module(**processor(Image.open(file), return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(out, 0, [frame[[3, 2]].tolist()])
        order = theirs["scores"].argsort(descending=True)
        assert answer[:, :4] == pytest.approx(theirs["boxes"][order].detach().numpy(), abs=0.01)
        assert answer[:, 5].tolist() == theirs["labels"][order].tolist()


def test_a_hugging_face_segmenter_gives_the_map_of_its_own_processor(folder, tmp_path):
    from PIL import Image

    torch.manual_seed(0)
    config = transformers.SegformerConfig(
        hidden_sizes=[8] * 4,
        depths=[1] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
        num_labels=4,
        initializer_range=0.5,
    )
    module = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 64})
    for part in (module, processor):
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "own").mkdir()
    for file in sorted((folder / "images").iterdir())[:4]:
        image = Image.open(file)
        (mask,) = processor.post_process_semantic_segmentation(
            module(**processor(image, return_tensors="pt")), [image.size[::-1]]
        )
        Image.fromarray(mask.byte().numpy()).save(tmp_path / "own" / file.name)
    data = nf.load_data(folder / "images", masks=tmp_path / "own")
    assert len(data.annotations.values) > 1
    assert nf.inspect(tmp_path / "model", data).score > 0.995
