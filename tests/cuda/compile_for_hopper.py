"""Compile each kernel to machine code for sm_90, which needs no card. Run by `test_programs`."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from widemargin.cuda import programs, rounds
from widemargin.kernels.catalogue import EXP2, POWER

TYPES = {
    "i32": "depth degree total groups number",
    "fp32": "enough reduction aim max_steps",
    "*i32": "entered",
    "*i64": "jobs updates squares rows columns chosen block_rows moved_rows",
    "*fp32": "tiles",
    "*fp64": "state progress scratch changes weights out",
}
QUICK = {"*fp16": "left right", "*fp32": "left_terms right_terms"}
EXACT = {"*fp64": "left right left_terms right_terms"}


def build(kernel, *types, **constants):
    kinds = [pair for each in (TYPES, *types) for pair in each.items()]
    known = {name: kind for kind, names in kinds for name in names.split()}
    signature = {name: known.get(name, "constexpr") for name in kernel.arg_names}
    built = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    assert built.asm["cubin"]
    return built.asm["ptx"]


if __name__ == "__main__":
    shape = {"TALL": 64, "WIDE": 32, "DEPTH": 16}
    assert "mma" in build(programs.tiles, QUICK, {"*fp32": "out"}, FUNCTION=POWER, **shape)
    assert "mma" in build(programs.products, EXACT, FUNCTION=EXP2, **shape)
    build(rounds.select)
    build(rounds.smo, BLOCK=512)
