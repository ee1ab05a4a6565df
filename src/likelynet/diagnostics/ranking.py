"""How well predictions put rows in order."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score


def class_ranking(chances: np.ndarray, occurred: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    """AUC and average precision. For several classes or labels, the mean of each against the rest."""
    usable = [k for k in range(occurred.shape[1]) if 0 < occurred[:, k].sum() < len(occurred)]
    scorers = {"auc": roc_auc_score, "average_precision": average_precision_score} if usable else {}
    return {
        name: float(np.mean([scorer(occurred[:, k], chances[:, k], sample_weight=weight) for k in usable]))
        for name, scorer in scorers.items()
    }


def concordance(predicted: np.ndarray, bounds: np.ndarray, weight: np.ndarray) -> float:
    """Harrell's C: of the pairs whose order is known, the share that is predicted in that order. A tie counts half."""
    ranks = np.unique(bounds, return_inverse=True)[1].reshape(bounds.shape)
    # A row that was censored at a time outlasts one that ended at that time.
    starts, ends = 2 * ranks[:, 0] + (bounds[:, 0] < bounds[:, 1]), 2 * ranks[:, 1]
    scores, size = np.unique(predicted, return_inverse=True)[1], len(predicted) + 1
    right = pairs = 0.0
    # One row ends before another starts if, at the highest bit where the two differ, the end has 0 and the start 1.
    for bit in range(int(max(starts.max(), ends.max())).bit_length()):
        later, earlier = (starts >> bit) & 1 == 1, (ends >> bit) & 1 == 0
        keys = (starts[later] >> bit + 1) * size + scores[later]
        order = np.argsort(keys)
        keys, sums = keys[order], np.append(0, np.cumsum(weight[later][order]))
        first = (ends[earlier] >> bit + 1) * size
        start, below, within, end = (
            sums[keys.searchsorted(first + own)] for own in (0, scores[earlier], scores[earlier] + 1, size)
        )
        right += weight[earlier] @ (end - (below + within) / 2)
        pairs += weight[earlier] @ (end - start)
    return float(right / pairs) if pairs else np.nan
