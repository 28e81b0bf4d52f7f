"""Curricula, a file each: which problems each step trains on. Planning imports them all, so none may import torch."""

from curricle_datasets.core.registry import import_modules

import_modules(__name__)
