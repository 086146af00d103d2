"""Known answers from bitsandbytes for the nf4 package.

Each case NAME is stored as NAME.input, the checkpoint keys of NAME.weight, and
NAME.expected, its dequantized float32 values.

    nf4_oracle.py fixture nf4/testdata/bitsandbytes.safetensors
    nf4_oracle.py large FILE    # millions of weights and awkward values
    nf4_oracle.py check FILE    # bitsandbytes reads what Go wrote
"""

import argparse
from collections.abc import Iterator

import torch
from bitsandbytes import functional
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def dequantize(tensors: Tensors, name: str) -> torch.Tensor:
    """Decode a weight from its checkpoint keys alone, without rounding to 16 bits."""
    keys = {k: v for k, v in tensors.items() if k.startswith(f"{name}.weight.")}
    state = functional.QuantState.from_dict(keys, torch.device("cpu"))
    state.dtype = torch.float32
    packed = tensors[f"{name}.weight"].view(torch.uint8)
    return functional.dequantize_4bit(packed, state).reshape(state.shape)


def case(
    name: str,
    weights: torch.Tensor,
    blocksize: int = 64,
    nested: bool = True,
    storage: torch.dtype = torch.uint8,
    kind: str = "nf4",
) -> Tensors:
    packed, state = functional.quantize_4bit(
        weights,
        blocksize=blocksize,
        compress_statistics=nested,
        quant_type=kind,
        quant_storage=storage,
    )
    tensors = {f"{name}.input": weights, f"{name}.weight": packed}
    for key, value in state.as_dict(packed=True).items():
        tensors[f"{name}.weight.{key}"] = value
    tensors[f"{name}.expected"] = dequantize(tensors, name)
    return tensors


def normal(rows: int, cols: int) -> torch.Tensor:
    """Rows of unequal spread, so that nested scales use much of their range."""
    return torch.randn(rows, cols) * 0.02 * torch.randn(rows, 1).exp()


def fixture() -> Iterator[Tensors]:
    for name, dtype in DTYPES.items():
        weights = normal(7, 45)
        weights[:2] = 0
        yield case(name, weights.to(dtype))
    yield case("plain", normal(3, 100), blocksize=128, nested=False)
    yield case("storage", normal(3, 23), nested=False, storage=torch.bfloat16)
    yield case("fp4", normal(1, 64), nested=False, kind="fp4")


def large() -> Iterator[Tensors]:
    for name, dtype in DTYPES.items():
        yield case(name, normal(512, 4096).to(dtype))
        yield case(f"{name}_ragged", normal(333, 777).to(dtype))
    yield case("long_rows", normal(16, 10944).bfloat16())
    yield case("subnormal", normal(64, 127) * 1e-37)
    yield case("huge", normal(64, 128) * 1e34)
    yield case("zeros", torch.zeros(5, 30))
    yield case("constant", torch.full((4, 64), -0.25))
    for size in (32, 128, 256, 4096):
        yield case(f"block_{size}", normal(100, 257), blocksize=size)
    for name, dtype in DTYPES.items():
        yield case(f"storage_{name}", normal(33, 33), storage=dtype)


def check(path: str) -> None:
    tensors = load_file(path)
    names = [k.removesuffix(".expected") for k in tensors if k.endswith(".expected")]
    for name in names:
        if not torch.equal(dequantize(tensors, name), tensors[f"{name}.expected"]):
            raise SystemExit(f"{name}: bitsandbytes decodes other values")
    print(len(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["fixture", "large", "check"])
    parser.add_argument("file")
    arguments = parser.parse_args()
    if arguments.job == "check":
        check(arguments.file)
        return
    torch.manual_seed(0)
    cases = fixture() if arguments.job == "fixture" else large()
    save_file({k: v.clone() for c in cases for k, v in c.items()}, arguments.file)


if __name__ == "__main__":
    main()
