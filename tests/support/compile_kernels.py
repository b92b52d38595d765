"""Compile every kernel that models launch, for a card that need not be there.

    python -m tests.support.compile_kernels H100 bf16 nvidia/parakeet-tdt-0.6b-v3

The model's own code makes the launches, so the signatures are the real ones. Prints a JSON line
for each compiled kernel, with its shared memory, registers and spills.
"""

import dataclasses
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from earful.engine.startup import trial_sizes
from earful.kernels import linear_triton
from earful.kernels.backend import Backend
from earful.kernels.card import H100, Card
from earful.kernels.packing import Packing, build_index
from earful.kernels.plan import gpu_plan
from earful.kernels.suite import triton_kernels
from earful.models.catalog import open_model, open_speaker_model
from earful.models.loader import Loader
from earful.options import EngineOptions

CARDS = {
    "H100": H100,
    "A100": Card("A100", (8, 0), 108, 163 * 1024),
    "A10": Card("A10", (8, 6), 72, 99 * 1024),
    "L4": Card("L4", (8, 9), 58, 99 * 1024),
    "B200": Card("B200", (10, 0), 148, 227 * 1024),
    "RTX5090": Card("RTX5090", (12, 0), 170, 99 * 1024),
}


class AbsentDriver:
    def __init__(self, card):
        self._target = GPUTarget("cuda", card.capability[0] * 10 + card.capability[1], 32)

    def get_current_target(self):
        return self._target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_all(card, precision, names):
    kernels, launch = {}, triton.JITFunction.run

    def compile_only(function, *arguments, warmup, **settings):
        kernel = launch(function, *arguments, warmup=True, **settings)
        kernels.setdefault(kernel.hash, kernel)

    triton.runtime.driver.set_active(AbsentDriver(card))
    triton.JITFunction.run = compile_only
    linear_triton.card_of = lambda _: card
    for name in names:
        launch_all(open_speaker_model(name) if name.endswith(".pt") else open_model(name), card, precision)
    return list(kernels.values())


def launch_all(model, card, precision):
    """No kernel runs, so tensors hold whatever was in their memory."""
    if config := getattr(model, "_config", None):
        model._config = dataclasses.replace(
            config, **{name: 1 for name in ("blocks", "encoder_blocks") if name in vars(config)}
        )
    backend = Backend(torch.device("cpu"), precision if model.has_8_bit_form else "bf16", kernels=triton_kernels())
    network = model.network(Loader(model.weights, backend), EngineOptions())
    geometry = network.geometry
    plan = gpu_plan(128 * card.multiprocessors, geometry)
    for rows in trial_sizes(plan):
        packing = Packing(torch.from_numpy(build_index([1600], geometry, rows)), rows, geometry)
        network.encode(torch.empty(geometry.sample_capacity(rows)), packing)
    search = network.new_search(plan)
    search.capture(lambda work: work() or work)
    search.begin(packing, [1600], [model.trial_guide])


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return {"shared": kernel.metadata.shared, "registers": int(registers), "spilled": int(stack)}


if __name__ == "__main__":
    with torch.inference_mode():
        for kernel in compile_all(CARDS[sys.argv[1]], sys.argv[2], sys.argv[3:]):
            print(json.dumps({"kernel": kernel.name, **resources(kernel), "hash": kernel.hash}))
