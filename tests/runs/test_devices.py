"""Every verb on CUDA, where there is one, and on a device whose memory runs out."""

import pytest
import torch
from support import Small, digits, small, unseen

import neurofault as nf

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FEW = {"seeds": 6, "queries": 60, "distance": 0.2}


def generating(method):
    return lambda *inputs, **how: nf.generate(*inputs, method=method, **FEW, **how).synthesized["loss"]


def localizing(method, **options):
    return lambda *inputs, **how: nf.localize(*inputs, method=method, **options, **how).neurons[0].score


def measuring(metric, **options):
    def work(*inputs, **how):
        return nf.robustness(*inputs, metric=metric, **options, **how).to_frame()["value"].mean()

    return work


def damaged(module):
    with torch.no_grad():
        module.conv.weight[1] *= -6
    return module


def refitted(module, data, **how):
    first = nf.localize(damaged(module), data, effort=0.3, **how).neurons[0]
    return first.score * ((first.layer, first.index) == ("conv", 1))


def diagnosed(module, data, **how):
    (finding,) = nf.diagnose(module, (255 - data.x, data.y), skip="backdoor", **how).findings
    return finding.after * (finding.details["flags"] == ["--invert"])


def compared(*inputs, **how):
    return nf.compare(*inputs, repeats=1, overlap="generators", **FEW, **how).to_frame()["failures"].sum()


def repairing(method):
    def work(module, _, **how):
        repair = nf.repair(damaged(module), unseen(600), method=method, **how)
        return repair.after - repair.before

    return work


# Each gives a figure that the work itself makes, and that rounding moves only a little.
WORK = {
    **{name: generating(name) for name in ("rivals", "deepfault", "deepsensor", "deepxplore", "dlfuzz", "deephunter")},
    "noise": generating("noise"),
    "ochiai": localizing("ochiai"),
    "shapley": localizing("shapley", seeds=4),
    "refit": refitted,
    "clever": measuring("clever", seeds=1, batches=5, samples=16),
    "everyday": measuring("everyday", seeds=40),
    "pgd": measuring("pgd", seeds=30, distance=0.3),
    "coverage": lambda *inputs, **how: nf.coverage(*inputs, profile=inputs[1], **how).values["kmnc"],
    "check": lambda *inputs, **how: nf.check(*inputs, seeds=4, localizer="ochiai", **how).generate.broken,
    "compare": compared,
    "diagnose": diagnosed,
    **{name: repairing(name) for name in ("neurons", "finetune")},
}


def data():
    return nf.Data(*(part[:150] for part in digits()))


@cuda
@pytest.mark.parametrize("name", WORK)
def test_cuda_agrees_with_the_cpu_and_the_model_stays_where_it_was(name):
    module, work = small(), WORK[name]
    assert work(module, data(), device="cuda") == pytest.approx(work(small(), data(), device="cpu"), rel=0.1)
    assert {tensor.device.type for tensor in module.parameters()} == {"cpu"}


@cuda
def test_cuda_is_the_default_and_its_failures_fail_on_the_cpu():
    suite = nf.generate(small(), data(), **FEW)
    assert suite.settings["device"].startswith("cuda")
    assert nf.replay(small(), suite, device="cpu").accuracy == 0


@cuda
def test_hardening_on_cuda_makes_the_model_as_robust_as_on_the_cpu():
    on_gpu, on_cpu = (nf.repair(small(), unseen(600), method="harden", device=device) for device in ("cuda", "cpu"))
    assert on_gpu.robust_after > on_gpu.robust_before
    assert on_gpu.robust_after == pytest.approx(on_cpu.robust_after, abs=0.1)


@cuda
def test_a_run_on_cuda_repeats_exactly():
    first, second = (nf.check(damaged(small()), unseen(600), seeds=10, device="cuda") for _ in range(2))
    assert [finding.evidence for finding in first.findings] == [finding.evidence for finding in second.findings]
    assert (first.generate.x == second.generate.x).all()


@cuda
def test_a_plain_attribute_goes_to_cuda_and_back():
    class Shifted(Small):
        def forward(self, x):
            return super().forward(x) + self.offset

    module = Shifted()
    module.load_state_dict(small().state_dict())
    module.offset = torch.zeros(10)
    assert nf.inspect(module, data(), device="cuda").accuracy == nf.inspect(small(), data(), device="cpu").accuracy
    assert module.offset.device.type == "cpu"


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
    with_room = WORK[name](small(), data(), device="cpu")
    assert with_room > 0
    assert WORK[name](module, data(), device="cpu") == pytest.approx(with_room, rel=0.1)
    assert module.refusals
