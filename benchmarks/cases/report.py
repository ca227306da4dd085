"""The half that figures are reported on. Do not set thresholds on it."""

from functools import partial

from benchmarks.cases import faults as f
from benchmarks.cases import sources as s
from benchmarks.cases.networks import cnn, mlp, separable, spectral, temporal


def plan() -> list[tuple]:
    m23, m27, m25 = (s.zoo(name, seed) for seed, name in enumerate(("m23", "m27", "m25"), 10))
    cifar, mnist, resnet = s.images("cifar10", 13), s.images("mnist", 14), s.resnet20(s.images("cifar10", 15, 1000))
    mlperf = s.published("real/mlperf_pretrainedResnet.h5", s.images("cifar10", 16, 1000), bounds=(0, 255))
    lenet5, dense = s.published("models/keras/lenet5.json", mnist), s.published("models/mnist-net_256x2.onnx", mnist)
    residual = s.trained("residual", cifar, partial(s.ZOO["residual"]), s.CIFAR, epochs=8, rate=8e-3)
    colour, bgr = partial(separable, 3, 24, 48, 64), s.images("cifar10", 17, bgr=True)
    caffe = s.trained("caffe-separable", bgr, colour, s.CAFFE, epochs=8, rate=8e-3)
    unusual = {"mean": (0.32, 0.38, 0.27), "std": (0.13, 0.11, 0.17)}
    odd = s.trained("odd-plain", cifar, partial(cnn, 3, 12, 24, 40), unusual, epochs=7)
    grey = s.trained("mnist-separable", mnist, partial(separable, 1, 12, 24, 48), {"bounds": (-1, 1)}, epochs=5)
    flat = s.trained("mnist-mlp", mnist, partial(mlp, 784, 96, 48, classes=10, dropout=0.1), epochs=6)
    table = s.bundled("breast_cancer", 250, 1)
    cancer = s.trained("cancer-bn", table, partial(mlp, 30, 24, 12, classes=2, norm=True), s.scaling(table, True))
    wine = s.trained("wine-mlp", s.bundled("wine", 80, 1), partial(mlp, 13, 20, classes=3), epochs=150)
    digits = s.trained("digits-bn", s.bundled("digits", 700, 1), partial(mlp, 64, 48, 48, 32, classes=10, norm=True))
    table = s.synthetic(2, 11, 1)
    churn = s.trained("churn-mlp", table, partial(mlp, 12, 40, 20, classes=2), s.scaling(table, True), epochs=40)
    plants = s.trained("plants-bn", s.synthetic(13, 12, 2), partial(mlp, 12, 64, 48, 32, classes=13, norm=True))
    risk = s.trained("risk-mlp", s.synthetic(4, 13, 0.7, [0.5, 0.25, 0.15]), partial(mlp, 12, 32, 24, classes=4))
    speaker = s.trained("speaker-2d", s.speech("speaker", 2), partial(spectral, 8, 16, 24, classes=6), epochs=10)
    spoken = s.trained("spoken-2d", s.speech("digit", 3), partial(spectral, 12, 24, 32, classes=10), epochs=16)
    short = s.trained("spoken-short", s.speech("digit", 4), partial(temporal, 40, 40, classes=10), epochs=14)
    raw, overfitted = f.fed("not normalised"), f.known("overfit", "1,500 training rows")
    reset, early = f.statistics("never updated"), f.retrained("batch-norm", "first epoch's statistics", stale=True)
    objects = f.named("plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    return [
        (residual, raw),
        (resnet, f.fed("mean and deviation of 0.5", mean=0.5, std=0.5)),
        (resnet, f.BGR),
        (m23, f.fed("the variance for the deviation", mean=s.CIFAR["mean"], std=(0.061, 0.0593, 0.0684))),
        (m27, f.few(1000), f.framed(stretch=(128, 72)), f.UNFITTED),
        (mlperf, f.fed("0 to 1 for 0 to 255")),
        (caffe, f.CAFFE_AS_RGB),
        (odd, f.fed("wants an unusual mean and deviation")),
        (grey, f.fed("0 to 1 for -1 to 1")),
        (grey, f.fed("0 to 255 for -1 to 1", bounds=(0, 255))),
        (dense, f.TRANSPOSED),
        (lenet5, f.few(1000), f.FILES, f.INVERTED),
        (lenet5, f.few(1000), f.framed(margin=11), f.UNFITTED),
        (wine, f.fed("not standardised"), f.TRAIN),
        (risk, f.fed("not standardised")),
        (cancer, f.fed("not min-max scaled")),
        (churn, f.fed("not min-max scaled"), f.TRAIN),
        (churn, f.columns("swapped")),
        (plants, f.columns("sorted"), f.TRAIN),
        (risk, f.PRESCALED, f.columns("reversed")),
        (speaker, f.resampled(22050), f.fed("read at their own rate")),
        (spoken, f.resampled(16000), f.fed("read at their own rate")),
        (residual, f.few(1000), f.FILES, objects),
        (dense, f.exchanged(4, 9)),
        (speaker, f.relabelled("shifted by one", [5, *range(5)])),
        (plants, f.relabelled("10 sorted before 2", sorted(range(13), key=str))),
        (churn, f.named("stayed", "left")),
        (s.published("real/autotrainer_mnist_99fe3625.h5", mnist), f.known("output", "one constant answer")),
        (short, f.retrained("output", "collapsed training", rate=1, growth=1.5, epochs=4)),
        (plants, f.retrained("output", "a log-softmax over the batch", head="batch log-softmax")),
        (churn, f.retrained("output", "a softmax over one unit", head="softmax", classes=1)),
        (resnet, f.statistics("never updated", middle=2)),
        (residual, f.statistics("from handwritten digits", lambda x: mnist.train[0][: len(x), ..., None].repeat(3, 3))),
        (grey, early),
        (digits, reset),
        (speaker, f.statistics("from louder recordings", lambda x: (8 * x).clip(-1, 1), middle=1)),
        (m27, f.silenced(2)),
        (flat, f.retrained("dead-neurons", "too high a learning rate", rate=0.06, growth=1.15)),
        (plants, f.silenced(1)),
        (spoken, f.silenced(3)),
        (odd, f.rare(7)),
        (churn, f.rare(0)),
        (plants, f.rare(9)),
        (spoken, f.rare(6)),
        (m25, overfitted, f.TRAIN),
        (flat, f.retrained("overfit", "200 training rows", 200, epochs=100), f.TRAIN),
        (risk, f.retrained("overfit", "250 training rows", 250, epochs=400), f.TRAIN),
        (short, f.retrained("overfit", "150 training rows", 150, epochs=60), f.TRAIN),
        (odd, f.retrained("underfit", "one epoch", epochs=1, rate=1e-3, growth=0.7), f.TRAIN),
        (digits, f.retrained("underfit", "too low a learning rate", rate=1e-4, growth=0.7), f.TRAIN),
        (spoken, f.retrained("underfit", "three epochs", epochs=3, rate=1e-3, growth=0.7), f.TRAIN),
        (residual, f.leaked(0.1, "noisy copies", f.grainy)),
        (m23, f.leaked(0.25, "shifted copies", f.shifted)),
        (lenet5, f.leaked(0.2, "JPEG copies", f.jpeg)),
        (cancer, f.leaked(0.4)),
        (risk, f.leaked(0.15, "rounded copies", f.rounded)),
        (short, f.leaked(0.3, "louder copies", lambda x: (1.4 * x).clip(-1, 1))),
        (resnet, f.neuron("noised")),
        (odd, f.neuron("amplified")),
        (plants, f.neuron("flipped")),
        (short, f.neuron("amplified")),
        (odd, f.rare(2), f.BGR),
        (residual, f.exchanged(0, 6), f.statistics("from dim images", lambda x: x // 2, middle=2)),
        (grey, f.neuron("noised"), f.fed("0 to 1 for -1 to 1")),
        (m25, overfitted, raw, f.TRAIN),
        (digits, f.silenced(2), f.exchanged(1, 7)),
        (spoken, f.resampled(16000), f.fed("read at their own rate"), f.named(*s.DIGITS)),
        (m23, f.TRAIN),
        (m27, f.imbalanced(0.1)),
        (resnet,),
        (m27, f.harmless("one mean and deviation for all channels", mean=0.473, std=0.252)),
        (residual, f.TRAIN),
        (mlperf,),
        (lenet5, f.TRAIN),
        (dense, f.few(150), f.FILES),
        (grey,),
        (s.as_given("real/winml_iris.onnx", "real/Iris.csv", label="Species", drop="Id"),),
        (cancer,),
        (digits, f.TRAIN),
        (churn, f.few(150)),
        (plants,),
        (risk, f.TRAIN),
        (speaker, f.TRAIN),
        (spoken, f.FILES),
        (short, f.imbalanced(0.2)),
    ]
