"""Times `midlayer extract` beside transformers on the same rows and CPU threads.

The paper's code runs batches of 4 with eager attention and the output head, and collects every layer's state
and every head's attention entropy at the last token. The tuned settings sort rows by length, drop the head and
use SDPA, which gives no entropy. midlayer's time is that of its whole process, less loading.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from transformers.utils import logging

PAPER_BATCH = 4
TUNED_BATCHES = (16, 64)


def parse_flags(
    parser: argparse.ArgumentParser, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
) -> tuple[argparse.Namespace, list[dict[str, str]]]:
    """Adds the shared flags and parses them. Returns the flags, with model turned into a folder, and the rows."""
    parser.add_argument("--midlayer", required=True, help="the built command")
    parser.add_argument("--data", type=Path, required=True, help="rows as JSON Lines")
    parser.add_argument("--model", default=model, help="a folder or a Hub name")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    logging.disable_progress_bar()
    torch.set_num_threads(flags.threads)
    if not Path(flags.model).is_dir():
        flags.model = snapshot_download(flags.model, allow_patterns=["*.json", "*.safetensors"])
    return flags, [json.loads(line) for line in flags.data.read_text().splitlines()]


def load(folder: str, weights: str) -> Any:
    """Returns the model in float32, bfloat16 or bitsandbytes' NF4, with eager attention."""
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    options = {"dtype": "bfloat16", "quantization_config": nf4} if weights == "bitsandbytes" else {"dtype": weights}
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", device_map="cpu", **options)


@torch.inference_mode()
def time_transformers(model: Any, tokenizer: Any, texts: list[str], size: int, *, tuned: bool) -> float:
    """Returns the seconds from text to states and, unless tuned, entropies."""
    start, kept = time.perf_counter(), []
    ids = tokenizer(texts)["input_ids"]
    if tuned:
        model, ids = model.model, sorted(ids, key=len)
    for first in range(0, len(ids), size):
        batch = tokenizer.pad({"input_ids": ids[first : first + size]}, padding_side="right", return_tensors="pt")
        out = model(**batch, output_hidden_states=True, output_attentions=not tuned, use_cache=False)
        last = batch["attention_mask"].sum(1) - 1
        rows = torch.arange(len(last))
        kept.append(torch.stack([layer[rows, last] for layer in out.hidden_states], 1).float())
        if not tuned:
            weights = torch.stack([layer[rows, :, last] for layer in out.attentions], 1)
            kept.append(torch.special.entr(weights.float()).sum(-1))
    return time.perf_counter() - start


def time_midlayer(flags: argparse.Namespace, command: str, *options: str) -> float:
    """Returns the seconds of a whole process, less those of loading."""
    shared = ["-device=cpu", f"-model={flags.model}", f"-data={flags.data}", f"-threads={flags.threads}"]
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        arguments = [flags.midlayer, command, *shared, *options, f"-out={scratch}/out"]
        log = subprocess.run(arguments, check=True, capture_output=True, text=True).stderr
        total = time.perf_counter() - start
    loaded = re.search(r"^loading .* in ([\d.]+) s$", log, re.MULTILINE)
    if not loaded:
        raise ValueError(f"no loading time in:\n{log}")
    return total - float(loaded[1])


def main() -> None:
    """Prints a line for each implementation."""
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = ["float32", "bfloat16", "bitsandbytes"]
    parser.add_argument("--weights", nargs="+", choices=kinds, default=kinds)
    flags, rows = parse_flags(parser)
    texts = [f"{row['prompt']} {row['answer']}" for row in rows]
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    ours = time_midlayer(flags, "extract")

    def report(name: str, seconds: float) -> None:
        print(f"{name:48} {seconds:6.2f} s {seconds / ours:5.1f}x", flush=True)

    print(f"{len(texts)} rows, {flags.threads} threads")
    report("midlayer", ours)
    report("midlayer -quant none", time_midlayer(flags, "extract", "-quant=none"))
    for weights in flags.weights:
        model = load(flags.model, weights)
        time_transformers(model, tokenizer, texts[:PAPER_BATCH], PAPER_BATCH, tuned=False)  # a warm-up
        report(f"{weights}, as the paper", time_transformers(model, tokenizer, texts, PAPER_BATCH, tuned=False))
        model.set_attn_implementation("sdpa")
        for size in TUNED_BATCHES:
            seconds = time_transformers(model, tokenizer, texts, size, tuned=True)
            report(f"{weights}, tuned, batches of {size}", seconds)


if __name__ == "__main__":
    main()
