"""Times transformers on the chats that `serve_load.py --chat-only` sends, as one full batch with no server around it.

It keeps hidden states, as a probe would need. That is the best case for a server built on `generate`.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    """Prints the rate of the best of three runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines with a question in each")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--max-tokens", type=int, default=32)
    flags = parser.parse_args()
    lines = flags.data.read_text().splitlines()[: flags.clients]
    chats = [[{"role": "user", "content": json.loads(line)["question"]}] for line in lines]
    tokenizer = AutoTokenizer.from_pretrained(flags.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=flags.dtype)
    settings = {"do_sample": False, "output_hidden_states": True, "return_dict_in_generate": True}
    rates = []
    for _ in range(3):
        start = time.perf_counter()
        batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        with torch.inference_mode():
            drawn = model.generate(**batch, **settings, max_new_tokens=flags.max_tokens).sequences
        tokens = int((drawn[:, batch["input_ids"].shape[1] :] != tokenizer.pad_token_id).sum())
        rates.append(tokens / (time.perf_counter() - start))
    print(f"{max(rates):.0f} new tokens/s")


if __name__ == "__main__":
    main()
