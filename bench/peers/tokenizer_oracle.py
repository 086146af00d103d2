"""Answer package tokenizer's tests with `tokenizers` and transformers.

Reads a JSON list of jobs from stdin and writes a JSON list of their results.
A job names a model folder and holds `texts` to encode, `sequences` of ids to
decode, `chats` to render, or `timed` texts for the benchmarks.
"""

import json
import os
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any
from unittest.mock import patch

from tokenizers import Tokenizer

TEMPLATE_DATE = datetime(2024, 7, 26, tzinfo=UTC)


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


def measure(folder: str, texts: list[str]) -> list[dict[str, Any]]:
    """Time loading, and the quickest way to encode texts on one thread, even if it gives no offsets."""
    os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")
    compiles = hasattr(Tokenizer, "compile")  # from version 1.0
    loadings, encodings = [], []
    for batched in (False, True) * (3 if compiles else 1):
        start = time.perf_counter()
        tokenizer: Any = Tokenizer.from_file(f"{folder}/tokenizer.json")
        if compiles:
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_truncation()
            tokenizer.no_padding()
        loadings.append(time.perf_counter() - start)

        encode_batch = tokenizer.encode_batch if compiles else tokenizer.encode_batch_fast
        work = encode_batch if batched else tokenizer.encode
        inputs: Sequence[object] = [texts[i : i + 256] for i in range(0, len(texts), 256)] if batched else texts
        start = time.perf_counter()
        for item in inputs:
            work(item)
        encodings.append(time.perf_counter() - start)
        del tokenizer, encode_batch, work
    return [{"seconds": min(loadings)}, {"seconds": min(encodings)}]


def render(folder: str, chats: list[dict[str, Any]]) -> list[dict[str, Any]]:
    # Imported here because it takes seconds.
    from jinja2 import TemplateError
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    results: list[dict[str, Any]] = []
    for chat in chats:
        try:
            with patch("transformers.utils.chat_template_utils.datetime", now=lambda: TEMPLATE_DATE):
                text = tokenizer.apply_chat_template(
                    chat["messages"], add_generation_prompt=chat["prompt"], tokenize=False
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
