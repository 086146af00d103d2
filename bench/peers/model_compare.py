"""Compares a file from `midlayer extract` with transformers, and exits 1 if it is too far off.

The reference runs in float32, on bitsandbytes' dequantized weights under --quant nf4. The limits on
the CPU are 1e-4 for states (relative, on the worst row and layer) and 1e-3 for attention entropy,
or 5e-3 for states with NF4. With --gpu, the limit is the error of transformers' own bfloat16 run.
"""

import argparse
import json
import sys
from pathlib import Path

import model_oracle as oracle
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers.utils import logging

CPU_LIMITS = {"none": {"hidden": 1e-4, "attention_entropy": 1e-3}, "nf4": {"hidden": 5e-3}}


def main() -> None:
    """Prints a line for each output."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a checkpoint's folder")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines of prompt and answer")
    parser.add_argument("--extract", type=Path, required=True, help="with all layers, last token")
    parser.add_argument("--quant", choices=list(CPU_LIMITS), default="nf4")
    parser.add_argument("--gpu", action="store_true", help="the file is from cuda or sim")
    parser.add_argument("--rows", type=int, help="compare only so many of the first rows")
    flags = parser.parse_args()
    logging.disable_progress_bar()

    lines = [json.loads(line) for line in flags.data.read_text().splitlines()[: flags.rows]]
    tokenizer = Tokenizer.from_file(str(flags.model / "tokenizer.json"))
    rows = oracle.encode(tokenizer, [(line["prompt"], line["answer"]) for line in lines])
    model = oracle.load(flags.model)
    if flags.quant == "nf4" and not oracle.is_quantized(flags.model):
        oracle.round_to_nf4(model)
    want, limits = oracle.run(model, rows), CPU_LIMITS[flags.quant]
    names = ("hidden", "attention_entropy")
    if flags.gpu:
        oracle.round_to_bfloat16(model)
        rough = oracle.run(model, rows)
        limits = {name: oracle.error(name, rough[name], want[name]) for name in names}

    got, passed = load_file(flags.extract), True
    for name in names:
        error = oracle.error(name, got[name][: len(rows)], want[name])
        limit = f"limit {limits[name]:.1e}" if name in limits else "no limit"
        within = error <= limits.get(name, float("inf"))
        print(f"{name}: error {error:.1e} on {len(rows)} rows, {limit}: {'ok' if within else 'FAIL'}")
        passed &= within
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
