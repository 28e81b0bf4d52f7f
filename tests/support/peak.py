"""Measures the most bytes that tensors held at once, on any device."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Peak(TorchDispatchMode):
    """A storage counts from the first operation that touches it until it is freed."""

    def __init__(self):
        super().__init__()
        self.bytes, self._now, self._live = 0, 0, {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, result)):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                storage = tensor if tensor.is_mkldnn else tensor.untyped_storage()  # oneDNN hides its own
                if id(storage) not in self._live:
                    self._live[id(storage)] = tensor.nbytes if tensor.is_mkldnn else storage.nbytes()
                    self._now += self._live[id(storage)]
                    weakref.finalize(storage, self._free, id(storage))
        self.bytes = max(self.bytes, self._now)
        return result

    def _free(self, key):
        self._now -= self._live.pop(key)
