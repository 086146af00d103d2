"""Times bitsandbytes on one CPU thread at the job of nf4's BenchmarkQuantize."""

import timeit
from functools import partial

import torch
from bitsandbytes import __version__, functional


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    weights = (torch.randn(14336, 4096) * 0.02).bfloat16()
    quantize = partial(functional.quantize_4bit, weights, compress_statistics=True, quant_type="nf4")
    seconds = min(timeit.repeat(quantize, number=1, repeat=3))
    print(f"bitsandbytes {__version__} BF16: {weights.nbytes / seconds / 1e6:.0f} MB/s")


if __name__ == "__main__":
    main()
