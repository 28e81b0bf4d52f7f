"""What every rank holds of a step's responses."""

import pickle
import tracemalloc

import numpy as np

from curricle_trainers.engines.base import Completion


def test_a_completion_from_another_process_takes_eight_bytes_a_token_and_loses_nothing():
    tokens = list(range(100_000, 200_000))
    logprobs = np.linspace(-30, 0, len(tokens), dtype=np.float32).tolist()
    sent = pickle.dumps(Completion(0, tokens, logprobs, False, None))
    tracemalloc.start()
    try:
        received = pickle.loads(sent)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 9 * len(tokens)
    assert (list(received.tokens), list(received.logprobs)) == (tokens, logprobs)
