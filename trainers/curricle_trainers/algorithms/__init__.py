"""Algorithms, a file each: its advantage estimator, any policy loss of its own, and its registration.

Planning imports every file here, so none may import torch. Estimators are NumPy, and losses use tensors' methods.
"""

from curricle_datasets.core.registry import import_modules
from curricle_trainers.algorithms.base import ALGORITHMS

import_modules(__name__)

__all__ = ["ALGORITHMS"]
