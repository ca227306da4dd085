"""Every verb on CUDA, where there is one, and on a device whose memory runs out."""

import pytest
import torch
from support import Small, digits, small

import neurofault as nf

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FEW = {"seeds": 6, "queries": 60, "distance": 0.2}


def generating(method):
    return lambda *inputs, **how: nf.generate(*inputs, method=method, **FEW, **how).synthesized["linf"]


def localizing(method, **options):
    return lambda *inputs, **how: nf.localize(*inputs, method=method, **options, **how).neurons[0].score


def measuring(metric, **options):
    def work(*inputs, **how):
        return nf.robustness(*inputs, metric=metric, **options, **how).to_frame()["value"].mean()

    return work


# Each gives a figure that rounding moves only a little.
WORK = {
    **{name: generating(name) for name in ("rivals", "deepfault", "deepsensor", "deepxplore", "dlfuzz", "deephunter")},
    "noise": generating("noise"),
    "ochiai": localizing("ochiai"),
    "shapley": localizing("shapley", seeds=4),
    "refit": lambda *inputs, **how: nf.localize(*inputs, effort=0.05, **how).accuracy,
    "clever": measuring("clever", seeds=1, batches=5, samples=16),
    "everyday": measuring("everyday", seeds=40),
    "pgd": measuring("pgd", seeds=30, distance=0.3),
    "coverage": lambda *inputs, **how: nf.coverage(*inputs, profile=inputs[1], **how).values["kmnc"],
    "check": lambda *inputs, **how: nf.check(*inputs, seeds=4, localizer="ochiai", **how).generate.broken,
    "compare": lambda *inputs, **how: nf.compare(*inputs, repeats=1, overlap="generators", **FEW, **how).accuracy,
}
TRAINING = {
    name: lambda *inputs, name=name, **how: nf.repair(*inputs, method=name, **how).accuracy
    for name in ("neurons", "finetune", "harden")
}


def data():
    return nf.Data(*(part[:150] for part in digits()))


@cuda
@pytest.mark.parametrize("name", WORK | TRAINING)
def test_cuda_agrees_with_the_cpu_and_the_model_stays_where_it_was(name):
    module, work = small(), (WORK | TRAINING)[name]
    assert work(module, data(), device="cuda") == pytest.approx(work(module, data(), device="cpu"), rel=0.1)
    assert {tensor.device.type for tensor in module.parameters()} == {"cpu"}


@cuda
def test_cuda_is_the_default_and_its_failures_fail_on_the_cpu():
    suite = nf.generate(small(), data(), **FEW)
    assert suite.settings["device"].startswith("cuda")
    assert nf.replay(small(), suite, device="cpu").accuracy == 0


def cramped(room):
    class Cramped(Small):
        refusals = 0

        def forward(self, x):
            if len(x) > room:
                Cramped.refusals += 1
                raise torch.OutOfMemoryError
            return super().forward(x)

    module = Cramped()
    module.load_state_dict(small().state_dict())
    return module


@pytest.mark.parametrize("name", WORK)
def test_the_batch_backs_off_when_memory_runs_out_and_the_result_stays(name):
    module = cramped(20)
    assert WORK[name](module, data(), device="cpu") == pytest.approx(WORK[name](small(), data(), device="cpu"), rel=0.1)
    assert module.refusals
