"""Compile each kernel to machine code for sm_90, which needs no card. Run by `test_programs`."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from widemargin.cuda import programs
from widemargin.kernels.catalogue import EXP2, POWER, TANH

INTEGERS = dict.fromkeys(("depth", "degree", "total", "groups"), "i32")
INDICES = dict.fromkeys(("index", "jobs", "steps"), "*i64")
DOUBLES = dict.fromkeys(("weights", "state", "tols"), "*fp64")


def build(kernel, working, warps, types=(), **constants):
    known = INTEGERS | INDICES | DOUBLES | dict(types) | dict.fromkeys(constants, "constexpr")
    signature = {name: known.get(name, f"*{working}") for name in kernel.arg_names}
    source = ASTSource(kernel, signature, constants)
    built = triton.compile(
        source, GPUTarget("cuda", 90, 32), {"num_warps": warps, "enable_fp_fusion": True}
    )
    assert built.asm["cubin"]
    assert built.metadata.shared <= 227 * 1024
    return built.asm["ptx"]


if __name__ == "__main__":
    single, double = (
        dict(zip(("SIDE", "DEPTH"), programs.SHAPES[bits], strict=False)) for bits in (32, 64)
    )
    warps, sums = {bits: shape[2] for bits, shape in programs.SHAPES.items()}, {"out": "*fp64"}
    assert ".tf32" in build(programs.tiles, "fp32", warps[32], FUNCTION=TANH, **single)
    assert "mma" in build(programs.tiles, "fp64", warps[64], FUNCTION=POWER, **double)
    assert ".tf32" in build(programs.products, "fp32", warps[32], sums, FUNCTION=EXP2, **single)
    build(programs.products, "fp64", warps[64], sums, FUNCTION=EXP2, **double)
    build(programs.products, "fp32", warps[32], sums, FUNCTION=programs.STORED.value, **single)
    build(programs.smo, "fp32", 16, BLOCK=4096)
    build(programs.smo, "fp64", 4, BLOCK=256)
