from concurrent.futures import ThreadPoolExecutor

import psutil

from curricle.cluster.environment import release_memory


def test_a_warm_worker_gives_back_what_its_job_freed():
    def job():
        blocks = [b"x" * size for size in [60_000] * 5000]
        return blocks[::50]  # what outlives a job lies among what it frees

    release_memory()
    with ThreadPoolExecutor(1) as thread:
        kept = thread.submit(job).result()
    held = psutil.Process().memory_info().rss
    release_memory()
    assert held - psutil.Process().memory_info().rss > 200 * 2**20 > sum(map(len, kept))
