"""Public data sets by name, kept in the user's cache."""

import os
from pathlib import Path

from neurofault.base.errors import InputError, brief

_IDX = [f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]
# The address of each set's folder, and the published MD5 of each file. MNIST's own page has stopped serving the
# files; the Common Visual Data Foundation hosts them with its authors' permission.
PUBLISHED = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            _IDX[0]: "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            _IDX[1]: "d53e105ee54ea40749a09fcbcd1e9432",
            _IDX[2]: "9fb629c4189551a2d022fa330f9573f3",
            _IDX[3]: "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            _IDX[0]: "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            _IDX[1]: "25c81989df183df01b3e8a0aad5dffbe",
            _IDX[2]: "bef4ecab320f06d8554ea6380940ec79",
            _IDX[3]: "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": ("https://www.cs.toronto.edu/~kriz/", {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"}),
}


def cache() -> Path:
    import pooch

    return Path(os.environ.get("NEUROFAULT_CACHE") or pooch.os_cache("neurofault"))


def fetch(name: str, split: str) -> Path:
    """The file to read. A file that the user put in the cache is taken as it is: only downloads are checked."""
    import pooch

    address, checksums = PUBLISHED[name]
    if mirror := os.environ.get("NEUROFAULT_MIRROR"):
        address = f"{mirror.rstrip('/')}/{name}/"
    folder = cache() / name
    needed = [file for file in checksums if len(checksums) == 1 or file.startswith("train") == (split == "train")]
    for file in needed:
        if (folder / file).exists():
            continue
        try:
            pooch.retrieve(address + file, f"md5:{checksums[file]}", file, folder)
        except (OSError, ValueError) as error:  # no connection, or a wrong checksum
            missing = " and ".join(address + other for other in needed if not (folder / other).exists())
            raise InputError(
                f"Cannot download {name} ({brief(error)[:120]}). Get {missing}, and put that in {folder}."
            ) from error
    return folder / needed[0]
