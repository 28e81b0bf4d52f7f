"""pass@k: the chance that any of k samples of a problem is right, estimated without bias (arXiv 2107.03374)."""

from math import comb

import numpy as np
from numpy.typing import NDArray

from curricle_dashboards.analysis.statistics import Floats


def pass_at_k(index: NDArray[np.int64], correct: Floats, k: int) -> tuple[NDArray[np.int64], Floats]:
    """Returns each problem's first row, and 1 - C(n - c, k) / C(n, k) for its c right samples of n, or NaN if n < k."""
    _, firsts, problem, drawn = np.unique(index, return_index=True, return_inverse=True, return_counts=True)
    counts = zip(drawn.tolist(), np.bincount(problem, correct).astype(int).tolist(), strict=True)
    return firsts, np.array([1 - comb(n - c, k) / comb(n, k) if n >= k else np.nan for n, c in counts])
