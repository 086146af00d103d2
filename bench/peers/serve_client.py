"""Checks a running `midlayer serve` with the official openai client, which validates every response strictly.

The server's token, if it has one, is read from MIDLAYER_TOKEN.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any

import openai


def refusal(call: Callable[[], object]) -> openai.APIStatusError:
    """Returns the error that a call must raise."""
    try:
        call()
    except openai.APIStatusError as error:
        return error
    raise AssertionError("the request was not refused")


def main() -> None:
    """Prints the answers that it checked."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    token = os.environ.get("MIDLAYER_TOKEN")
    url = parser.parse_args().url + "/v1"
    client = openai.OpenAI(base_url=url, api_key=token or "none", max_retries=0, _strict_response_validation=True)
    model = client.models.list().data[0].id
    assert client.models.retrieve(model).id == model
    create: Callable[..., Any] = client.chat.completions.create  # its responses have fields that its types lack
    messages: list[Any] = [{"role": "user", "content": [{"type": "text", "text": "What is the capital of Peru?"}]}]
    ask: dict[str, Any] = {"model": model, "messages": messages, "max_completion_tokens": 16, "seed": 1, "n": 2}

    whole = create(**ask)
    texts, risks = [c.message.content for c in whole.choices], [c.risk for c in whole.choices]
    assert all(0 <= risk <= 1 for risk in risks) and whole.risk == max(risks) == whole.score["risk"]
    print(*zip(texts, risks, strict=True), sep="\n")

    chunks = list(create(**ask, stream=True, stream_options={"include_usage": True}))
    pieces = [choice for chunk in chunks for choice in chunk.choices]
    assert ["".join(p.delta.content or "" for p in pieces if p.index == i) for i in range(2)] == texts
    assert chunks[-1].usage == whole.usage and chunks[-1].risk == whole.risk and not chunks[-1].choices

    with client.chat.completions.stream(**ask) as stream:
        stream.until_done()
        assert [choice.message.content for choice in stream.current_completion_snapshot.choices] == texts

    follow_up = [*messages, whole.choices[0].message, {"role": "user", "content": "And of Chile?"}]
    assert create(**ask | {"messages": follow_up}).usage.prompt_tokens > whole.usage.prompt_tokens
    empty = create(**ask | {"n": 1}, stop=texts[0][0])
    assert (empty.choices[0].message.content, empty.choices[0].finish_reason, empty.risk) == ("", "stop", None)

    error = refusal(lambda: create(**ask, logprobs=True))
    assert isinstance(error, openai.BadRequestError) and error.param == "logprobs"
    assert refusal(lambda: create(**ask | {"max_completion_tokens": 10**9})).code == "context_length_exceeded"
    if token:
        assert isinstance(refusal(client.with_options(api_key="wrong").models.list), openai.AuthenticationError)


if __name__ == "__main__":
    main()
