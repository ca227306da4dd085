"""Where a model runs, and what is switched for a GPU. The device `meta` stands in for one."""

import io
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import neurofault as nf
from neurofault.core import devices
from neurofault.core.sketches import narrowed
from neurofault.io.models import exported, torchscript
from neurofault.modalities.triggers import Warp
from neurofault.runtime import placement
from neurofault.runtime.foreign import Foreign
from neurofault.runtime.state import State

GPU = torch.device("cuda", 0)


class Positions(nn.Module):
    """It makes a tensor on its input's device, and keeps another as a plain attribute."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 3)
        self.offset = torch.ones(6)

    def forward(self, x):
        return self.linear(x + torch.arange(6, device=x.device) + self.offset)


def as_program(module, x):
    return exported.from_program(torch.export.export(module, (x,))).module


def as_trace(module, x):
    saved = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(module, x), saved)
        return torchscript.from_module(torch.jit.load(io.BytesIO(saved.getvalue()))).module


@pytest.mark.parametrize("saved", [as_program, as_trace])
def test_a_graph_follows_its_inputs_to_another_device(saved):
    module, x = Positions().eval(), torch.rand(2, 6)
    graph = saved(module, x)
    assert torch.allclose(graph(x), module(x))
    assert graph.to("meta")(x.to("meta")).is_meta


def test_plain_attributes_are_among_the_tensors_that_move():
    module = Positions()
    assert {id(tensor) for tensor in State(module).tensors} == {
        id(one) for one in (module.offset, *module.parameters())
    }


def test_what_runs_on_the_cpu_alone_stays_there(monkeypatch):
    monkeypatch.setattr(placement, "pick_device", lambda _: GPU)
    with warnings.catch_warnings(action="ignore"):
        quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(6, 3)))
    cpu_only = [Foreign(), quantized, as_trace(quantized, torch.rand(2, 6))]
    assert [placement.device_for(module, None).type for module in cpu_only] == ["cpu"] * 3
    assert placement.device_for(Positions(), None) == GPU
    with pytest.raises(nf.InputError, match="quantized"):
        placement.device_for(quantized, "cuda")


def tf32():
    return torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()


def test_tf32_is_off_for_the_search_and_the_users_own_for_the_recheck(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("medium")
    with devices.exact_cuda(True) as users_precision:
        with users_precision():
            assert tf32() == (True, "medium")
        assert (*tf32(), torch.backends.cudnn.deterministic) == (False, "highest", True)
    assert (*tf32(), torch.backends.cudnn.deterministic) == (True, "medium", False)


def test_tf32_is_off_too_where_the_user_has_set_the_newer_switches(request):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    request.addfinalizer(lambda: (setattr(cudnn, "allow_tf32", True), torch.set_float32_matmul_precision("highest")))
    cudnn.rnn.fp32_precision, matmul.fp32_precision = "ieee", "tf32"
    with devices.exact_cuda(False):
        assert (cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.enabled) == ("ieee", "ieee", False)
    assert (cudnn.conv.fp32_precision, matmul.fp32_precision) == ("tf32", "tf32")


def test_the_repeatable_forms_give_what_torchs_own_operations_give():
    draw = torch.Generator().manual_seed(0)
    places, signs = torch.randperm(50, generator=draw) % 8, 2 * torch.randint(2, (50,), generator=draw) - 1
    points = torch.rand(3, 50)
    assert torch.allclose(narrowed(points, 8), torch.zeros(3, 8).index_add(1, places, points * signs), atol=1e-6)
    p = torch.rand(2, 2, 8, 8)
    flow = Warp("warp", "", (3, 20, 28), 1, 1, 1).flow(p)
    assert torch.allclose(flow, F.interpolate(p, (20, 28), mode="bicubic").permute(0, 2, 3, 1), atol=1e-5)
