"""NPZ, NPY, IDX, CIFAR-10, torch Datasets, and downloads."""

import collections
import functools
import gzip
import hashlib
import http.server
import io
import socket
import struct
import tarfile
import threading
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from neurofault.core.errors import InputError
from neurofault.io.data import downloads
from neurofault.io.data.load import as_data, load_data
from neurofault.io.data.suites import load_suite

X = np.random.default_rng(0).integers(256, size=(6, 4, 5), dtype=np.uint8)
Y = np.array([2, 0, 1, 1, 0, 2], np.uint8)


def same(data, x=X, y=Y):
    assert data.x.dtype == x.dtype
    assert np.array_equal(data.x[np.arange(len(data))], x)
    assert data.y.tolist() == y.tolist()


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("keys", [("x", "y"), ("X", "Y"), ("images", "labels"), ("arr_0", "arr_1")])
def test_npz_with_the_usual_keys(keys, tmp_path):
    np.savez_compressed(tmp_path / "d.npz", **dict(zip(keys, (X, Y), strict=True)))
    same(load_data(tmp_path / "d.npz"))
    same(load_data(tmp_path / "d.npz", limit=2), X[:2], Y[:2])


def test_npz_with_both_splits_gives_the_test_split_unless_asked(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X[2:], y_train=Y[2:], x_test=X[:2], y_test=Y[:2])
    same(load_data(tmp_path / "d.npz"), X[:2], Y[:2])
    same(load_data(tmp_path / "d.npz", split="train"), X[2:], Y[2:])


def test_npz_with_other_keys_lists_them(tmp_path):
    np.savez(tmp_path / "d.npz", pictures=X, answers=Y)
    with pytest.raises(InputError, match="pictures, answers"):
        load_data(tmp_path / "d.npz")


def guessed(data):
    return [(guess.option, guess.doubtful) for guess in data.guesses]


@pytest.mark.parametrize(
    ("arrays", "label"),
    [
        ({"pictures": X, "Answers": Y}, "answers"),
        ({"x": X, "y": Y[::-1], "coarse": Y}, "coarse"),
        ({"x_test": X[::-1], "y_test": Y[::-1], "x_val": X, "y_val": Y}, "y_val"),
        ({"x_test": X[::-1], "x_train": X, "train_answers": Y}, "train_answers"),
    ],
)
def test_label_names_the_array_of_labels_and_its_inputs_are_found(arrays, label, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    same(load_data(tmp_path / "d.npz", label=label))


@pytest.mark.parametrize(
    ("keys", "options", "doubtful"),
    [
        ("x y", {}, False),
        ("x_test y_test x_train y_train", {}, False),
        ("x y x_test y_test", {}, True),
        ("arr_0 arr_1 arr_2 arr_3", {}, True),
        ("x y", {"label": "coarse"}, True),
    ],
)
def test_the_choice_of_arrays_is_said_and_doubted_where_others_would_do(keys, options, doubtful, tmp_path):
    np.savez(tmp_path / "d.npz", **dict(zip(keys.split(), (X, Y, X, Y), strict=False)))
    data = load_data(tmp_path / "d.npz", **options)
    assert guessed(data) == [("--label", doubtful)]
    assert "{!r} and the labels {!r}".format(*keys.split()) in data.guesses[0].sentence


def test_a_labels_file_that_is_not_used_is_said(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    np.save(tmp_path / "other.npy", Y)
    assert ("--label", True) in guessed(load_data(tmp_path / "d.npz", labels=tmp_path / "other.npy"))


def test_a_run_folder_is_replayed_from_its_failures_whatever_else_it_holds(tmp_path):
    np.savez(tmp_path / "test.npz", x=X, y=Y)
    same(load_suite(tmp_path))
    (tmp_path / "result.json").write_text("{}")
    with pytest.raises(InputError, match=r"no failures\.npz"):
        load_suite(tmp_path)
    np.savez(tmp_path / "failures.npz", x=X[:2], y=Y[:2], classes=["a", "b", "c"])
    for name in (tmp_path, tmp_path / "failures.npz"):
        data = load_suite(name, label="sick", drop=["id"])
        same(data, X[:2], Y[:2])
        assert (data.classes, data.source.name) == (("a", "b", "c"), str(name))
    assert ("--split", True) in guessed(load_data(tmp_path))


def test_npz_with_objects_is_refused(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y.astype(object))
    with pytest.raises(InputError, match=r"'y'.*pickle"):
        load_data(tmp_path / "d.npz")


def test_a_header_that_promises_more_than_the_file_holds_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    (tmp_path / "a-images-idx3-ubyte").write_bytes(struct.pack(">HBB3I", 0, 8, 3, 10**6, 100, 100))
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(idx(Y))
    for name in ("x.npy", "d.npz", "a-images-idx3-ubyte"):
        with pytest.raises(InputError, match="promises"):
            load_data(tmp_path / name)


@pytest.mark.parametrize("variable", ["NEUROFAULT_MAX_FILE_BYTES", "NEUROFAULT_MAX_DECODED_BYTES"])
@pytest.mark.parametrize("name", ["d.npz", "a-images-idx3-ubyte"])
def test_a_limit_names_the_variable_that_raises_it(variable, name, tmp_path, monkeypatch):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    (tmp_path / "a-images-idx3-ubyte").write_bytes(idx(X))
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(idx(Y))
    for value in ("100", "plenty"):
        monkeypatch.setenv(variable, value)
        with pytest.raises(InputError, match=variable):
            load_data(tmp_path / name)
    monkeypatch.setenv(variable, "1e4")
    same(load_data(tmp_path / name))


def test_npy_finds_its_labels_beside_it_or_by_option(tmp_path):
    np.save(tmp_path / "X_test.npy", X)
    np.save(tmp_path / "answers.npy", Y)
    with pytest.raises(InputError, match="--labels"):
        load_data(tmp_path / "X_test.npy")
    same(load_data(tmp_path / "X_test.npy", labels=tmp_path / "answers.npy"))
    np.save(tmp_path / "y_test.npy", Y)
    same(data := load_data(tmp_path / "X_test.npy"))
    assert [(guess.option, "y_test.npy" in guess.sentence) for guess in data.guesses] == [("--labels", True)]
    same(load_data(tmp_path))


@pytest.mark.parametrize(("ending", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx_by_file_or_folder(ending, pack, tmp_path):
    for split, rows in {"t10k": slice(2), "train": slice(2, None)}.items():
        (tmp_path / f"{split}-images-idx3-ubyte{ending}").write_bytes(pack(idx(X[rows])))
        (tmp_path / f"{split}-labels-idx1-ubyte{ending}").write_bytes(pack(idx(Y[rows])))
    same(data := load_data(tmp_path), X[:2], Y[:2])
    assert guessed(data) == [("--split", False), ("--labels", False)]
    same(load_data(tmp_path, split="train"), X[2:], Y[2:])
    same(load_data(tmp_path / f"train-images-idx3-ubyte{ending}"), X[2:], Y[2:])


def test_idx_of_floats_is_big_endian(tmp_path):
    (tmp_path / "a.idx").write_bytes(idx((X / 7).astype(">f4"), 0x0D))
    (tmp_path / "b.idx").write_bytes(idx(Y))
    same(load_data(tmp_path / "a.idx", labels=tmp_path / "b.idx"), (X / 7).astype(np.float32))


PHOTOS = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)


def cifar_archive(path):
    with tarfile.open(path, "w:gz") as archive:
        for name, rows in {"data_batch_2": [4, 5], "test_batch": [0, 1], "data_batch_1": [2, 3]}.items():
            content = b"".join(bytes([Y[row]]) + PHOTOS[row].transpose(2, 0, 1).tobytes() for row in rows)
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def test_cifar_as_archive_folder_or_batch(tmp_path):
    path = cifar_archive(tmp_path / "cifar-10-binary.tar.gz")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path / "open", filter="data")
    for name in (path, tmp_path / "open", tmp_path / "open/cifar-10-batches-bin/test_batch.bin"):
        same(load_data(name), PHOTOS[:2], Y[:2])
    same(load_data(path, split="train"), PHOTOS[2:], Y[2:])


class Pictures(Dataset):
    classes = ("a", "b", "c")

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return {"image": Image.fromarray(X[row]), "label": int(Y[row])}


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


PAIRS = TensorDataset(torch.tensor(X), torch.tensor(Y))


@pytest.mark.parametrize(
    "given", [PAIRS, Pictures(), Stream(), DataLoader(PAIRS, 4, shuffle=True), DataLoader(Stream(), 4), (X, Y)]
)
def test_datasets_and_loaders_keep_their_own_order(given):
    same(as_data(given))


def test_a_dataset_gives_its_class_names_and_stops_at_the_limit():
    data = load_data(Pictures(), limit=2)
    assert (data.classes, data.x.shape[0]) == (("a", "b", "c"), 2)


@pytest.mark.parametrize("given", [PAIRS, Stream()])
def test_a_loader_that_drops_its_last_batch_loses_no_row(given):
    same(as_data(DataLoader(given, 4, drop_last=True)))


class Items(Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.make(X[row], Y[row])


Named = collections.namedtuple("Named", "index image label")
WRAPPERS = pytest.mark.parametrize("wrap", [Items, lambda make: DataLoader(Items(make), 4)], ids=["items", "batches"])


@WRAPPERS
@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (lambda x, y: (x, 0, y), [2, -1, "2"]),
        (lambda x, y: {"x": x, "label": 0, "target": y}, ["target"]),
        (lambda x, y: {"image": x, "id": 0, "digit": y}, ["digit"]),
    ],
)
def test_an_item_with_several_possible_labels_is_refused_until_one_is_named(wrap, make, labels):
    for wrong in (None, 3):
        with pytest.raises(InputError, match=f"label={labels[0]!r}"):
            load_data(wrap(make), label=wrong)
    for label in labels:
        same(load_data(wrap(make), label=label))


@WRAPPERS
@pytest.mark.parametrize(
    ("make", "doubtful"),
    [
        (lambda x, y: Named(0, x, y), False),
        (lambda x, y: {"id": 0, "Label": y, "Image": x}, False),
        (lambda x, y: {"label": y, "scan": x}, False),
        (lambda x, y: {"pixel_values": x * 0, "image": x, "label": y}, True),
    ],
)
def test_fields_are_chosen_by_their_names(wrap, make, doubtful):
    same(data := load_data(wrap(make)))
    assert guessed(data) == [("label=", doubtful)]


def test_a_dataset_without_labels_says_so():
    with pytest.raises(InputError, match="pairs"):
        as_data(TensorDataset(torch.tensor(X)))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that is served on loopback with small stand-ins for the published files, and the paths asked for."""
    served, asked = tmp_path / "served", []
    for name, (_, checksums) in downloads.PUBLISHED.items():
        (served / name).mkdir(parents=True)
        for file in (served / name / other for other in checksums):
            if name == "cifar10":
                cifar_archive(file)
            else:
                file.write_bytes(gzip.compress(idx(X if "images" in file.name else Y)))
            monkeypatch.setitem(checksums, file.name, hashlib.md5(file.read_bytes()).hexdigest())

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NEUROFAULT_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NEUROFAULT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield served, asked
        server.shutdown()


@pytest.mark.parametrize(("name", "files"), [("mnist", 2), ("fashion-mnist", 2), ("cifar10", 1)])
def test_a_name_downloads_only_its_split_and_only_once(name, files, mirror):
    for _ in range(2):
        same(load_data(name), *((PHOTOS[:2], Y[:2]) if name == "cifar10" else (X, Y)))
    assert len(mirror[1]) == files


def test_a_download_with_a_wrong_checksum_is_not_kept(mirror, tmp_path):
    (mirror[0] / "mnist/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X[::-1])))
    with pytest.raises(InputError, match="MD5"):
        load_data("mnist")
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_offline_the_message_says_which_file_to_put_where(mirror, tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("NEUROFAULT_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(InputError, match=rf"cifar-10-binary\.tar\.gz.*{tmp_path}/cache/cifar10"):
            load_data("cifar10")
        cifar_archive(tmp_path / "cache/cifar10/cifar-10-binary.tar.gz")
        same(load_data("cifar10"), PHOTOS[:2], Y[:2])


def test_an_array_of_words_keeps_its_categories_in_a_file(tmp_path):
    x = np.array([["a", "1", "b"], ["c", "2", "d"]])
    np.savez(tmp_path / "words.npz", x=x, y=[0, 1])
    assert load_data(tmp_path / "words.npz").columns.categories["0"] == ("a", "c")
