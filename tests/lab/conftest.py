import numpy as np
import pytest
import soundfile
from support import digits


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    """A folder for --data: digits, tinted digits in CIFAR-10's shape, and three speakers who each hum at one pitch."""
    root, (x, y), rng = tmp_path_factory.mktemp("sets"), digits(), np.random.default_rng(0)
    tints = rng.uniform(0.2, 1, (10, 3))[y[:1300]] + rng.normal(0, 0.1, (1300, 3))
    tinted = (np.pad(x[:1300], ((0, 0), (2, 2), (2, 2)))[..., None] * tints[:, None, None].clip(0, 1)).astype(np.uint8)
    for name, images in (("mnist", x), ("cifar10", tinted)):
        (root / name).mkdir()
        np.savez(root / name / "train.npz", x=images[:1000], y=y[:1000])
        np.savez(root / name / "test.npz", x=images[1000:1300], y=y[1000:1300])
    for speaker, pitch in (("ada", 200), ("bo", 500), ("cy", 1100)):
        (root / "speech" / speaker).mkdir(parents=True)
        for take in range(20):
            wave = 0.3 * np.sin(2 * np.pi * pitch * np.arange(1000) / 4000) + rng.normal(0, 0.05, 1000)
            soundfile.write(root / "speech" / speaker / f"{take}.wav", wave, 4000)
    return root
