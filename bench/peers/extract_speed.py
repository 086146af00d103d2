"""Times `midlayer extract` beside transformers on the same rows and CPU threads.

transformers runs in float32 with batches of 4 and eager attention, and collects the same outputs: every
layer's state and every head's attention entropy at the last token. It is timed with its output head, as the
paper's code calls it, and without. midlayer's time is that of its whole process, less loading.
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
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

BATCH = 4


@torch.inference_mode()
def time_transformers(model: Any, tokenizer: Any, texts: list[str]) -> float:
    """Returns the seconds from text to states and entropies."""
    start, kept = time.perf_counter(), []
    for first in range(0, len(texts), BATCH):
        batch = tokenizer(texts[first : first + BATCH], padding=True, padding_side="right", return_tensors="pt")
        out = model(**batch, output_hidden_states=True, output_attentions=True, use_cache=False)
        last = batch["attention_mask"].sum(1) - 1
        rows = torch.arange(len(last))
        states = torch.stack([layer[rows, last] for layer in out.hidden_states], 1)
        weights = torch.stack([block[rows, :, last] for block in out.attentions], 1)
        kept.append((states, torch.special.entr(weights).sum(-1)))
    return time.perf_counter() - start


def time_midlayer(command: list[str]) -> tuple[float, float]:
    """Returns the seconds of loading, and of all the rest."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        log = subprocess.run([*command, "-out", f"{scratch}/states"], check=True, capture_output=True, text=True).stderr
        total = time.perf_counter() - start
    loaded = re.search(r"^loading .* in ([\d.]+) s$", log, re.MULTILINE)
    if not loaded:
        raise ValueError(f"no loading time in:\n{log}")
    return float(loaded[1]), total - float(loaded[1])


def main() -> None:
    """Prints a line for each contestant."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--midlayer", required=True, help="the built command")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines of prompt and answer")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a Hub name")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    logging.disable_progress_bar()
    torch.set_num_threads(flags.threads)
    folder = flags.model
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.safetensors"])
    texts = [f"{row['prompt']} {row['answer']}" for row in map(json.loads, flags.data.read_text().splitlines())]

    start = time.perf_counter()
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    loading = time.perf_counter() - start
    time_transformers(model, tokenizer, texts[:BATCH])  # brings the weights into memory
    times = {
        "transformers": (loading, time_transformers(model, tokenizer, texts)),
        "transformers, no output head": (loading, time_transformers(model.model, tokenizer, texts)),
    }
    command = [flags.midlayer, "extract", "-device=cpu", f"-model={folder}", f"-data={flags.data}"]
    for quant in ("nf4", "none"):
        times[f"midlayer -quant {quant}"] = time_midlayer([*command, f"-threads={flags.threads}", f"-quant={quant}"])

    print(f"{flags.model}, {len(texts)} rows, {flags.threads} threads")
    for name, (loading, work) in times.items():
        print(f"{name:30} loading {loading:5.1f} s, rows {work:6.2f} s, {times['transformers'][1] / work:4.1f}x")


if __name__ == "__main__":
    main()
