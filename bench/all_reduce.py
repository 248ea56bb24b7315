"""Under torchrun: prints the median time of a Gloo all-reduce for each size given in bytes."""

import statistics
import sys
import time

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo")
    for size in map(int, sys.argv[1:]):
        tensor = torch.zeros(size // 4)
        times = []
        for _ in range(max(7, min(200, (128 << 20) // size))):
            began = time.perf_counter()
            dist.all_reduce(tensor)
            times.append(time.perf_counter() - began)
        print(f"size {size} seconds {statistics.median(times)}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
