"""Times `midlayer score` with the grounded detector beside ModernBERT-base, the architecture of LettuceDetect.

ModernBERT has random weights and a token classifier, and reads one row at a time, so that nothing is padded. Its
tokens come from SmolLM2's tokenizer, whose vocabulary is about as large as its own. Only its model pass is timed.
midlayer's time is that of its whole process, less loading.
"""

import argparse
import time

import torch
from extract_speed import parse_flags, time_midlayer
from transformers import AutoModelForTokenClassification, AutoTokenizer, ModernBertConfig


@torch.inference_mode()
def time_modernbert(rows: list[list[int]], dtype: str) -> float:
    """Returns the seconds for all the rows."""
    model = AutoModelForTokenClassification.from_config(ModernBertConfig(), dtype=dtype).eval()
    model(torch.tensor([rows[0][:32]]))  # a warm-up
    start = time.perf_counter()
    for ids in rows:
        model(torch.tensor([ids]))
    return time.perf_counter() - start


def main() -> None:
    """Prints a line for each implementation."""
    parser = argparse.ArgumentParser(description=__doc__)
    flags, rows = parse_flags(parser, model="HuggingFaceTB/SmolLM2-360M-Instruct")
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    ids = tokenizer([f"{row['context']}\n{row['question']}\n{row['answer']}" for row in rows])["input_ids"]
    ours = time_midlayer(flags, "score")
    print(f"{len(ids)} rows of {sum(map(len, ids))} tokens in all: midlayer {ours:.2f} s", flush=True)
    for dtype in ("bfloat16", "float32"):
        theirs = time_modernbert(ids, dtype)
        print(f"ModernBERT-base in {dtype}: {theirs:.2f} s, {theirs / ours:.2f}x", flush=True)


if __name__ == "__main__":
    main()
