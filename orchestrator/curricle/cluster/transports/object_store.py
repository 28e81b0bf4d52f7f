"""The plain transport, which works between any two processes: arrays of bytes in Ray's object store.

Ray copies an array into shared memory and reads it there in place, whereas it pickles a tensor.
"""

import warnings
from typing import Any

import numpy as np
import ray
import torch

from curricle.cluster.transports.base import Bucket, Deliver, Layout, Receiver, Sender


class ObjectStoreReceiver(Receiver):
    def receive(self, message: tuple[Layout, list[np.ndarray]]) -> Bucket:
        layout, arrays = message
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # engines only read them
            return [
                (name, torch.from_numpy(array).view(dtype).view(shape))
                for (name, dtype, shape, _), array in zip(layout.slots, arrays, strict=True)
            ]


class ObjectStoreSender(Sender):
    def open(self) -> None:
        self.give_receivers(ObjectStoreReceiver)

    def send(self, bucket: Bucket, deliver: Deliver) -> list[Any]:
        arrays = [tensor.contiguous().view(-1).view(torch.uint8).cpu().numpy() for _, tensor in bucket]
        return deliver(ray.put((Layout.of(bucket), arrays)))
