"""The half that thresholds may be set on. A row is a sound setup and the steps that change it."""

from functools import partial

from benchmarks.cases import faults as f
from benchmarks.cases import sources as s
from benchmarks.cases.networks import cnn, mlp, temporal


def plan() -> list[tuple]:
    m13, m21, m22, m07, m19 = (s.zoo(name, seed) for seed, name in enumerate(("m13", "m21", "m22", "m07", "m19")))
    cifar, mnist = s.images("cifar10", 5), s.images("mnist", 6)
    resnet = s.published("models/resnet_2b.onnx", cifar, **s.CIFAR)
    mnist8, lenet1 = s.published("models/mnist-8.onnx", mnist), s.published("models/keras/lenet1.json", mnist)
    colour = partial(cnn, 3, 12, 24, 32, norm=True)
    caffe = s.trained("caffe-cnn", s.images("cifar10", 7, bgr=True), colour, s.CAFFE, epochs=6)
    odd = s.trained("odd-cnn", cifar, colour, {"mean": (0.7, 0.54, 0.68), "std": (0.16, 0.21, 0.14)}, epochs=6, seed=1)
    grey = s.trained("mnist-cnn", mnist, partial(cnn, 1, 8, 16, 24), {"mean": 0.1307, "std": 0.3081}, epochs=4)
    cancer = s.trained("cancer-mlp", s.bundled("breast_cancer", 250, 0), partial(mlp, 30, 32, 16, classes=2))
    wine = s.trained("wine-bn", s.bundled("wine", 80, 0), partial(mlp, 13, 24, 16, classes=3, norm=True), epochs=100)
    table = s.bundled("digits", 700, 0)
    digits = s.trained("digits-mlp", table, partial(mlp, 64, 64, 32, classes=10), s.scaling(table, True), epochs=40)
    loans = s.trained("loans-bn", s.synthetic(2, 0, 1), partial(mlp, 12, 48, 32, 16, classes=2, norm=True))
    grades = s.trained("grades-mlp", s.synthetic(12, 1, 2), partial(mlp, 12, 64, 48, classes=12))
    fraud = s.trained("fraud-mlp", s.synthetic(2, 2, 1, [0.9]), partial(mlp, 12, 24, classes=1, head="sigmoid"))
    speaker = s.trained("speaker-1d", s.speech("speaker", 0), partial(temporal, 24, 24, 32, classes=6), epochs=8)
    spoken = s.trained("spoken-1d", s.speech("digit", 1), partial(temporal, 32, 32, 48, classes=10), epochs=12)
    raw, rare_deer = f.fed("not normalised"), f.known("class-bias", "class 4 rare in training")
    reset, early = f.statistics("never updated"), f.retrained("batch-norm", "first epoch's statistics", stale=True)
    return [
        (m13, raw),
        (m21, f.fed("mean and deviation of 0.5", mean=0.5, std=0.5)),
        (m22, f.BGR),
        (m13, f.TRANSPOSED),
        (m21, f.fed("0 to 255 for 0 to 1", bounds=(0, 255), **s.CIFAR)),
        (m22, f.few(1000), f.framed(margin=8), f.UNFITTED),
        (resnet, raw),
        (caffe, f.CAFFE_AS_RGB),
        (odd, f.fed("wants an unusual mean and deviation", **s.IMAGENET)),
        (lenet1, f.fed("-1 to 1 for 0 to 1", bounds=(-1, 1))),
        (mnist8, f.INVERTED),
        (mnist8, f.few(1000), f.framed(stretch=(84, 42)), f.UNFITTED),
        (s.published("real/nnrepair_mnist0_low_quality.h5", mnist, bounds=(0, 255)), f.fed("0 to 1 for 0 to 255")),
        (cancer, f.fed("not standardised")),
        (loans, f.fed("not standardised"), f.TRAIN),
        (digits, f.fed("standardised for min-max scaled", **s.scaling(table)), f.TRAIN),
        (fraud, f.columns("reversed")),
        (grades, f.PRESCALED, f.columns("swapped")),
        (wine, f.columns("sorted"), f.TRAIN),
        (speaker, f.resampled(16000), f.fed("read at their own rate")),
        (spoken, f.resampled(16000), f.fed("read at their own rate")),
        (m21, f.exchanged(3, 5)),
        (lenet1, f.relabelled("shifted by one", [*range(1, 10), 0])),
        (spoken, f.FILES, f.named(*s.DIGITS)),
        (grades, f.relabelled("10 sorted before 2", sorted(range(12), key=str))),
        (cancer, f.exchanged(0, 1, 2)),
        (s.as_given("real/so31880720.h5", "real/so31880720_data.npz"), f.known("output", "a softmax over one unit")),
        (digits, f.retrained("output", "collapsed training", rate=1, growth=1.5)),
        (grey, f.retrained("output", "a softmax over the batch", head="batch softmax")),
        (loans, f.retrained("output", "a softmax over one unit", head="softmax", classes=1)),
        (m13, reset),
        (m22, f.statistics("from dim images", lambda x: x // 2, middle=1)),
        (odd, early),
        (loans, f.statistics("from one class's rows", lambda x: loans.train[0][loans.train[1] == 0])),
        (spoken, f.statistics("from quieter recordings", lambda x: x / 10)),
        (m21, f.silenced(4)),
        (grey, f.silenced(1)),
        (grades, f.retrained("dead-neurons", "too high a learning rate", rate=0.15, growth=1.15)),
        (speaker, f.silenced(3)),
        (m07, rare_deer),
        (grey, f.rare(8)),
        (loans, f.rare(1)),
        (spoken, f.rare(3)),
        (odd, f.retrained("overfit", "600 training rows", 600, epochs=30), f.TRAIN),
        (grades, f.retrained("overfit", "200 training rows", 200, epochs=200), f.TRAIN),
        (spoken, f.retrained("overfit", "120 training rows", 120, epochs=80), f.TRAIN),
        (m19, f.known("underfit", "stopped early"), f.TRAIN),
        (grades, f.retrained("underfit", "one epoch", epochs=1, growth=0.7), f.TRAIN),
        (spoken, f.retrained("underfit", "too low a learning rate", epochs=4, rate=3e-4, growth=0.7), f.TRAIN),
        (m13, f.leaked(0.2)),
        (m22, f.leaked(0.3, "JPEG copies", f.jpeg)),
        (grey, f.leaked(0.15, "shifted copies", f.shifted)),
        (loans, f.leaked(0.25, "rounded copies", f.rounded)),
        (speaker, f.leaked(0.1, "quieter copies", lambda x: 0.7 * x)),
        (m13, f.neuron("flipped")),
        (grey, f.neuron("amplified")),
        (grades, f.neuron("noised")),
        (spoken, f.neuron("noised")),
        (m07, rare_deer, f.BGR),
        (m22, f.exchanged(1, 8), f.statistics("never updated", middle=1)),
        (m21, f.neuron("noised"), raw),
        (grades, f.rare(5), f.fed("not standardised")),
        (grey, f.INVERTED, f.exchanged(2, 7)),
        (speaker, f.leaked(0.3), reset),
        (m13,),
        (m22, f.TRAIN),
        (m21, f.harmless("ImageNet's mean and deviation", **s.IMAGENET)),
        (m21, f.few(150)),
        (resnet,),
        (mnist8, f.harmless("0 to 255 for 0 to 1", bounds=(0, 255))),
        (lenet1, f.imbalanced(0.1)),
        (grey, f.TRAIN),
        (caffe,),
        (cancer, f.TRAIN),
        (wine,),
        (digits,),
        (loans, f.PRESCALED),
        (grades, f.TRAIN),
        (fraud, f.TRAIN),
        (speaker, f.FILES),
        (spoken, f.TRAIN),
        (spoken, f.few(150)),
    ]
