"""Answer package tokenizer's tests with `tokenizers` and transformers.

Reads a JSON list of jobs from stdin and writes a JSON list of their results.
A job names a model folder and holds `texts` to encode, `sequences` of ids to
decode, `chats` to render, or `timed` texts for the benchmarks.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate
from typing import Any

from tokenizers import Tokenizer


def load(folder: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def special_ids(tokenizer: Tokenizer) -> set[int]:
    # decode() fails to skip a special token that the normalizer changes, so they are dropped beforehand.
    return {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}


def encode(folder: str, texts: list[str]) -> list[dict[str, Any]]:
    tokenizer = load(folder)
    special = special_ids(tokenizer)
    results = []
    for text in texts:
        tokenizer.encode_special_tokens = False
        encoding = tokenizer.encode(text)
        tokenizer.encode_special_tokens = True
        byte_at = [0, *accumulate(len(c.encode()) for c in text)]
        results.append(
            {
                "ids": encoding.ids,
                "offsets": [byte_at[edge] for span in encoding.offsets for edge in span],
                "literal": tokenizer.encode(text, add_special_tokens=False).ids,
                "decoded": tokenizer.decode([i for i in encoding.ids if i not in special]),
                "spelled": tokenizer.decode(encoding.ids, skip_special_tokens=False),
            }
        )
    return results


def decode(folder: str, sequences: list[list[int]]) -> list[dict[str, Any]]:
    tokenizer = load(folder)
    special = special_ids(tokenizer)
    return [{"decoded": tokenizer.decode([i for i in ids if i not in special])} for ids in sequences]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(folder: str, texts: list[str]) -> list[dict[str, Any]]:
    """Time loading, and the quickest way to encode texts on one thread, even if it gives no offsets."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    kept: list[Tokenizer] = []
    loading = min(seconds(lambda: kept.append(Tokenizer.from_file(f"{folder}/tokenizer.json"))) for _ in range(2))
    tokenizer = load(folder)

    def one_by_one() -> None:
        for text in texts:
            tokenizer.encode(text)

    def in_batches() -> None:
        for start in range(0, len(texts), 256):
            tokenizer.encode_batch_fast(texts[start : start + 256])

    return [{"seconds": loading}, {"seconds": min(seconds(way) for way in (one_by_one, in_batches))}]


def render(folder: str, chats: list[dict[str, Any]]) -> list[dict[str, Any]]:
    # Imported here because it takes seconds.
    from jinja2 import TemplateError
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    results: list[dict[str, Any]] = []
    for chat in chats:
        try:
            text = tokenizer.apply_chat_template(
                chat["messages"],
                add_generation_prompt=chat["prompt"],
                tokenize=False,
                strftime_now=datetime(2024, 7, 26).strftime,
            )
            results.append({"spelled": text, "ids": tokenizer(text, add_special_tokens=False)["input_ids"]})
        except TemplateError:
            results.append({"refused": True})
    return results


def run(job: dict[str, Any]) -> list[dict[str, Any]]:
    if "texts" in job:
        return encode(job["folder"], job["texts"])
    if "timed" in job:
        return measure(job["folder"], job["timed"])
    if "sequences" in job:
        return decode(job["folder"], job["sequences"])
    return render(job["folder"], job["chats"])


if __name__ == "__main__":
    sys.stdout.write(json.dumps([run(job) for job in json.load(sys.stdin.buffer)]))
