"""What the report shows of a search: counts by class, a gallery of failures, and the points for the t-SNE."""

import numpy as np

from neurofault.core import Arrays, Need, Subject, turns
from neurofault.core.thumbnails import Thumbnails
from neurofault.report.exhibits import regions
from neurofault.report.exhibits.inputs import Exhibits, affordable, answer_texts, prefixed, shown
from neurofault.search.record import SearchRecord

GALLERY = 24  # the most failures in the gallery
SMALL_GALLERY = 60  # the same, where their thumbnails are small
POINTS = 200  # the most points of the t-SNE, of which half are seeds
AXES = 16  # the principal components that are kept of each point


def tallies(subject: Subject, search: SearchRecord) -> Exhibits:
    """The seeds and the broken seeds of each class, and for shrunk failures each broken seed's least distance."""
    label = subject.evaluation.label
    class_count = len(subject.names)
    exhibits: Exhibits = {
        "class_seeds": np.bincount(label[search.rows], minlength=class_count),
        "class_broken": np.bincount(label[search.broken], minlength=class_count),
    }
    distance = search.failures["distance"]
    if search.budget.shrink and len(distance):
        order = np.argsort(distance, kind="stable")
        is_nearest = turns(search.failures["source"][order]) == 0
        exhibits["least_distances"] = distance[order][is_nearest]
    return exhibits


def _spread(subject: Subject, failures: Arrays, most: int) -> np.ndarray:
    """The places of failures of as many seeds and classes as there is room for, the nearest first."""
    source = failures["source"]
    nearest_first = np.argsort(failures["distance"], kind="stable")
    # Every seed's nearest failure comes before any seed's second.
    order = nearest_first[np.argsort(turns(source[nearest_first]), kind="stable")]
    turn_of_seed = turns(source[order])
    turn_of_class = turns(subject.evaluation.label[source[order]])
    return order[np.lexsort((turn_of_class, turn_of_seed))][:most]


def gallery(subject: Subject, thumbnails: Thumbnails, failures: Arrays) -> Exhibits:
    chosen = _spread(subject, failures, SMALL_GALLERY if thumbnails.small else GALLERY)
    seeds = failures["source"][chosen]
    predicted = failures["predicted"][chosen]
    arrays: Exhibits = {
        "answer": answer_texts(subject, predicted),
        "class": subject.task.filed_under(predicted, subject.y[seeds]),
        "distance": failures["distance"][chosen],
    }
    arrays |= thumbnails.of_failures(subject, seeds, failures["x"][chosen])
    if subject.network.offers(Need.REGIONS):
        arrays["picture"] = regions.pictures(
            subject, failures["x"][chosen], subject.y[seeds], predicted, with_labels=False
        )
    return prefixed("failure", arrays) | shown(subject, thumbnails, "seed", seeds)


def embedding(subject: Subject, search: SearchRecord) -> Exhibits:
    """The last hidden layer's values for some seeds and failures, along their principal components."""
    network = subject.network
    half = affordable(subject, POINTS) // 2
    chosen = _spread(subject, search.failures, half)
    sources = search.failures["source"][chosen]
    # The seeds of the chosen failures come first, and others fill up the room.
    candidates = list(dict.fromkeys([*sources, *search.rows[: 2 * half]]))
    seeds = np.array(candidates[:half])
    stored = np.concatenate([subject.batch(seeds).stored, search.failures["x"][chosen]])
    values = network.embedding(network.decode(stored)).nan_to_num(0, 0, 0).cpu().numpy()
    centred = values - values.mean(0, dtype=np.float64)
    left_vectors, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    return {
        "embedding": (left_vectors * singular_values)[:, :AXES].astype(np.float32),
        "embedding_class": subject.evaluation.label[np.concatenate([seeds, sources])],
        "embedding_seeds": len(seeds),
    }
