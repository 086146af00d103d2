"""Times a native build of llama.cpp or ik_llama.cpp beside midlayer, in turns on the same CPU threads.

Run it in the repository's root. It needs go and objdump. Each figure is the median of the rounds, in tokens a second.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# Integer dot products on 256-bit or wider x86 vectors, or on Arm's.
DOT_PRODUCT = re.compile(r"\b(vpdpbusd|vpmaddubsw)\s.*%([yz]mm)|\b(sdot|smmla)\s+(v)")
# A build with fewer has them only in stray library routines, and not in its matmuls.
LEAST_DOT_PRODUCTS = 100
WORK = ["prefill-512", "prefill-4096", "stream", "streams"]


def output(*command: object, folder: str = ".") -> str:
    """Runs a command and returns its standard error and then its output."""
    arguments = [str(argument) for argument in command]
    done = subprocess.run(arguments, cwd=folder, check=False, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return done.stderr + done.stdout


def check_vector_code(build: Path) -> None:
    """Exits unless the build has vector matmuls: some packaged ones have none, and are ten times slower."""
    files = {path.resolve() for path in [build / "bin/llama-bench", *build.rglob("libggml*.so")]}
    found = DOT_PRODUCT.findall(output("objdump", "-d", "--no-show-raw-insn", *files))
    if len(found) < LEAST_DOT_PRODUCTS:
        sys.exit(f"{build} has {len(found)} vector dot products; build it with -DGGML_NATIVE=ON")
    print(f"{len(found)} vector dot products:", ", ".join(sorted({" ".join(filter(None, kind)) for kind in found})))


def time_alone(flags: argparse.Namespace, work: str, model: Path) -> float:
    """Returns the peer's seconds per token for a prefill or for one stream, at the best setting that it tries."""
    size = ["-p", 0, "-n", 64] if work == "stream" else ["-p", work.removeprefix("prefill-"), "-n", 0]
    options = ["-m", model, "-t", flags.threads, *size, "-r", 1, "-o", "json", *shlex.split(flags.alone)]
    text = output(flags.build / "bin/llama-bench", *options)
    return min(1 / float(result["avg_ts"]) for result in json.loads(text[text.rindex("[\n") :]))


def time_peer(flags: argparse.Namespace, work: str) -> float:
    """Returns the peer's rate. Its many streams share one prompt and do not sample."""
    if work != "streams":
        return 1 / (time_alone(flags, work, flags.gguf) - (time_alone(flags, work, flags.less) if flags.less else 0))
    options = ["-m", flags.gguf, "-t", flags.threads, "-tb", flags.threads, "-c", 8192, "-pps", "-npp", 16]
    with tempfile.TemporaryDirectory() as scratch:  # the peer writes a log into its working folder
        table = output(flags.build / "bin/llama-batched-bench", *options, *shlex.split(flags.batched), folder=scratch)
    return max(float(line.split("|")[8]) for line in table.splitlines() if re.match(r"\|\s+\d", line))


def time_midlayer(flags: argparse.Namespace, work: str) -> float:
    """Returns midlayer's rate."""
    pattern = f"Layers/4-of/^{work.replace('stream', 'decode-1')}$" if flags.less else f"Model/^{flags.shape}$/^{work}$"
    text = output("go", "test", "./tensor/cpu", "-run", "^$", "-bench", pattern, "-precision", flags.precision)
    return float(re.findall(r"([\d.]+) tokens/s", text)[0])


def main() -> None:
    """Prints a line for each kind of work."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the peer's build folder")
    parser.add_argument("--gguf", type=Path, required=True)
    ours = parser.add_mutually_exclusive_group(required=True)
    ours.add_argument("--shape", help="the model of BenchmarkModel that has the shape of --gguf, such as smollm2")
    ours.add_argument("--less", type=Path, help="a Llama 8B with four layers fewer than --gguf, to time those four")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--precision", choices=["int8", "int16"], default="int8", help="midlayer's")
    parser.add_argument("--alone", default="-fa 1", help="more options for llama-bench")
    parser.add_argument("--batched", default="-fa on -ntg 16 -npl 32,64", help="more options for llama-batched-bench")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    flags.build, flags.gguf = flags.build.resolve(), flags.gguf.resolve()
    os.environ["GOMAXPROCS"] = str(flags.threads)
    check_vector_code(flags.build)
    for work in flags.work:
        rounds = [(time_midlayer(flags, work), time_peer(flags, work)) for _ in range(flags.rounds)]
        mine, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
        each = " ".join(f"{a / b:.2f}" for a, b in rounds)
        print(f"{work:12} midlayer {mine:6.1f}, peer {theirs:6.1f}: {mine / theirs:.2f}x (rounds {each})", flush=True)


if __name__ == "__main__":
    main()
