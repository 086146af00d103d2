"""Measures how far midlayer's hidden states are from float32, beside transformers' own bfloat16 run.

All runs use the same NF4 weights. The error of a state x is ‖x − ref‖ / ‖ref‖, and the figures are its mean and
its maximum over every answer token and every layer after the embedding. Exits 1 if midlayer's mean is more than
1.5 times that of bfloat16.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import model_oracle as oracle
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers.utils import logging

LIMIT = 1.5


@torch.inference_mode()
def answer_states(model: Any, rows: list[oracle.Row]) -> torch.Tensor:
    """Returns [answer tokens, layers + 1, dim]."""
    states = []
    for row in rows:
        layers = model.model(torch.tensor([row.tokens]), output_hidden_states=True, use_cache=False).hidden_states
        states.append(torch.cat(layers)[:, row.start :].transpose(0, 1).float())
    return torch.cat(states)


def main() -> None:
    """Prints a line for bfloat16 and for each file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a checkpoint's folder")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines of prompt and answer")
    parser.add_argument("extracts", type=Path, nargs="+", help="files from midlayer extract -pool none")
    flags = parser.parse_args()
    logging.disable_progress_bar()

    lines = [json.loads(line) for line in flags.data.read_text().splitlines()]
    tokenizer = Tokenizer.from_file(str(flags.model / "tokenizer.json"))
    rows = oracle.encode(tokenizer, [(line["prompt"], line["answer"]) for line in lines])
    model = oracle.load(flags.model)
    oracle.round_to_nf4(model)
    want = answer_states(model, rows)[:, 1:]

    def report(name: object, got: torch.Tensor) -> float:
        errors = (got[:, 1:] - want).norm(dim=-1) / want.norm(dim=-1)
        print(f"{name}: mean {errors.mean():.4f}, worst {errors.max():.3f}, on {len(errors)} tokens", flush=True)
        return float(errors.mean())

    oracle.round_to_bfloat16(model)
    limit = LIMIT * report("bfloat16", answer_states(model, rows))
    means = [report(path, load_file(path)["hidden"]) for path in flags.extracts]
    sys.exit(max(means) > limit)


if __name__ == "__main__":
    main()
