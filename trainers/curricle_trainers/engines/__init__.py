"""Rollout engines and their traits, a file each. Planning imports these, so each loads its library only to start."""

from curricle_datasets.core.registry import import_modules

import_modules(__name__)
