"""Two processes each count in an element of one block of shared memory.

The argument is the distance between their indices: 1 puts both counters in one cache line, and 8 keeps them apart.
"""
import sys
import time
from multiprocessing import Process, shared_memory


def count_hits(block: shared_memory.SharedMemory, index: int, end: float) -> None:
    assert block.buf is not None
    with block.buf.cast("q") as counters:
        while time.monotonic() < end:
            for _ in range(20_000):
                counters[index] += 1


def main() -> None:
    block = shared_memory.SharedMemory(create=True, size=1024)
    end = time.monotonic() + 1.5
    workers = [Process(target=count_hits, args=(block, number * int(sys.argv[1]), end)) for number in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    block.close()
    block.unlink()


if __name__ == "__main__":
    main()
