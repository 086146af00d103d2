"""Loads a running server with many clients, and reports latency and throughput.

By default the clients mix scoring, whole chats and streamed chats on `midlayer serve`. Each request is first sent
alone, and every later response must equal that one exactly, as it does on a CPU. With --chat-only no question is
asked twice and nothing is compared, so any server with OpenAI's API can be timed. A token is read from MIDLAYER_TOKEN.
"""

import argparse
import http.client
import itertools
import json
import os
import random
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Body = dict[str, Any]


@dataclass
class Result:
    """One response. Its content is what a seed fixes: text, finish reason, token counts and score."""

    content: Body
    seconds: float
    first_text: float | None = None  # seconds, for a stream


def kind(body: Body) -> str:
    """Names a request for the report."""
    return "score" if "answer" in body else "streamed chat" if body["stream"] else "chat"


class Client:
    """One connection, which is kept alive."""

    def __init__(self, url: str) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc)
        token = os.environ.get("MIDLAYER_TOKEN", "none")
        self.headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}

    def send(self, body: Body) -> Result:
        """Waits for the whole response, which must be a success."""
        start, path = time.perf_counter(), "/v1/score" if kind(body) == "score" else "/v1/chat/completions"
        self.connection.request("POST", path, json.dumps(body).encode(), self.headers)
        response, first_text = self.connection.getresponse(), None
        if response.status != 200:
            raise RuntimeError(f"status {response.status}: {response.read()!r}")
        if body.get("stream"):
            text, last = "", {}
            for line in response:
                if line.startswith(b"data: {"):
                    last = json.loads(line[len("data: ") :])
                    for choice in last["choices"]:
                        text, reason = text + choice["delta"].get("content", ""), choice["finish_reason"]
                    first_text = first_text or (time.perf_counter() - start if text else None)
            content = {"text": text, "reason": reason, "usage": last["usage"], "score": last.get("score")}
        elif "choices" in (content := json.load(response)):
            text, reason = content["choices"][0]["message"]["content"], content["choices"][0]["finish_reason"]
            content = {"text": text, "reason": reason, "usage": content["usage"], "score": content.get("score")}
        return Result(content, time.perf_counter() - start, first_text)


def chats(flags: argparse.Namespace) -> Iterator[Body]:
    """Yields a request for each question. Unless only chats are timed, every other one streams."""
    questions: Iterator[str] = (f"What is special about the number {i}?" for i in itertools.count())
    if flags.data:
        questions = (json.loads(line)["question"] for line in flags.data.read_text().splitlines())
    for i, question in enumerate(questions):
        body = {"model": flags.model, "messages": [{"role": "user", "content": question}], "stream": False}
        body |= {"max_tokens": flags.max_tokens, "temperature": 0}
        if not flags.chat_only:
            body |= {"temperature": (0, 0.7, 1)[i % 3], "top_p": 0.95, "seed": i}
        if not flags.chat_only and i % 2:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        yield body


def answer_alone(flags: argparse.Namespace) -> list[tuple[Body, Body]]:
    """Returns chats, and requests to score their answers, each with its response from an idle server."""
    client, cases, gaps = Client(flags.url), [], []
    for body in itertools.islice(chats(flags), flags.cases):
        chat = client.send(body).content
        cases.append((body, chat))
        if chat["score"]:
            row = {"messages": body["messages"], "answer": chat["text"]}
            cases.append((row, client.send(row).content))
            gaps.append(abs(cases[-1][1]["risk"] - chat["score"]["risk"]))
    print(f"scoring the text again gives the same risk for {gaps.count(0)} of {len(gaps)}, at most {max(gaps):.2g} off")
    return cases


def resident_mib(pid: int) -> int:
    """Returns a Linux process's resident memory."""
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def report(done: list[tuple[Body, Result]], seconds: float) -> None:
    """Prints throughput, and percentiles of latency by kind."""
    tokens = sum(result.content["usage"]["completion_tokens"] for _, result in done if "usage" in result.content)
    print(f"{len(done)} requests in {seconds:.1f} s: {len(done) / seconds:.1f}/s, {tokens / seconds:.0f} new tokens/s")
    latencies = defaultdict(list)
    for body, result in done:
        latencies[kind(body)].append(result.seconds)
        if result.first_text:
            latencies["first text of a stream"].append(result.first_text)
    for name, times in sorted(latencies.items()):
        figures = ", ".join(f"p{p} {1000 * sorted(times)[len(times) * p // 100]:.0f}" for p in (50, 95, 99))
        print(f"{name}: {len(times)}, {figures} ms")


def main() -> None:
    """Fails if any response differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--data", type=Path, help="JSON Lines with a question in each")
    parser.add_argument("--model", default="midlayer")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60, help="after which no request is begun")
    parser.add_argument("--cases", type=int, default=200, help="the number of distinct chats in the mix")
    parser.add_argument("--max-tokens", type=int, default=32)
    parser.add_argument("--chat-only", action="store_true")
    parser.add_argument("--pid", type=int, help="the server's, to follow its memory")
    flags = parser.parse_args()
    fresh = iter(list(itertools.islice(chats(flags), 100_000)) if flags.chat_only else [])
    cases = [] if flags.chat_only else answer_alone(flags)
    start, wrong = time.perf_counter(), []

    def work(seed: int) -> list[tuple[Body, Result]]:
        client, choose, done = Client(flags.url), random.Random(seed).choice, []
        while time.perf_counter() < start + flags.seconds:
            body, alone = choose(cases) if cases else (next(fresh), None)
            done.append((body, client.send(body)))
            if alone and done[-1][1].content != alone:
                wrong.append(body)
        return done

    with ThreadPoolExecutor(flags.clients) as pool:
        results, memory = pool.map(work, range(flags.clients)), []
        for _ in range(6 if flags.pid else 0):
            time.sleep(flags.seconds / 6)
            memory.append(resident_mib(flags.pid))
        report(list(itertools.chain(*results)), time.perf_counter() - start)
    if memory:
        print("resident MiB after each sixth of the time:", *memory)
    if cases:
        print(f"{len(wrong)} responses differ from those given alone")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
