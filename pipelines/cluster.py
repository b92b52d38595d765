"""Getting the GPUs, making sure that the nodes can read the inputs, and sizing the job to the cluster."""

import os
from typing import NamedTuple

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from earful.command_line import say
from earful.options import BulkOptions
from earful.ray_cluster import Placement
from earful.stores import Stores, explained
from pipelines.plan import Input
from pipelines.stages import unshared

_SAMPLED = 8
_ROW_SECONDS = (160, 2000)
"""A processor takes two seconds for the least. A large GPU takes a batch and a half for the most."""
_ROWS_PER_ACTOR = 40
_MOST_SHARES = 1000
"""Ray Data takes milliseconds over each before it starts the first."""


class Sizing(NamedTuple):
    data_cpus: int
    row_seconds: int
    share_seconds: float


def wait_for_gpus(placement: Placement) -> None:
    """Unlike `request_resources`, a placement group ends with the job, so a kill leaves no machines running."""
    if not placement.on_gpu:
        return
    group = placement_group([{"GPU": 1}] * placement.fewest)
    patience = 3
    while not group.wait(patience):
        free = int(ray.available_resources().get("GPU", 0))
        say(f"Waiting for GPUs: the job needs {placement.fewest}, and the cluster has {free} free.")
        patience = 60
    remove_placement_group(group)


def check_nodes(inputs: list[Input], stores: Stores, models: list[str]) -> None:
    """Each other node must see some of the files as the driver does, and the models that are on a disk."""
    found = [(each.item.audio.location, each.stamp) for each in inputs if each.stamp]
    sizes = {location: stamp.size for location, stamp in found[:: len(found) // _SAMPLED + 1]}
    check = ray.remote(num_cpus=0)(_check_node)
    ray.get(
        [
            check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)).remote(
                sizes, stores, models
            )
            for node in ray.nodes()
            if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])
        ]
    )


def _check_node(sizes: dict[str, int], stores: Stores, models: list[str]) -> None:
    with explained(f"read the recordings from the node {ray.util.get_node_ip_address()}"):
        stamps = stores.stamps(list(sizes))
    for (location, size), stamp in zip(sizes.items(), stamps, strict=True):
        if stamp is None or stamp.size != size:
            raise unshared(location)
    for model in models:
        if os.path.isabs(model) and not os.path.exists(model):
            raise unshared(model)


def choose_sizing(options: BulkOptions, placement: Placement, seconds: float) -> Sizing:
    cores = int(ray.cluster_resources().get("CPU", 0))
    if not placement.on_gpu:
        # The model takes every core, and one decodes many times faster than they all transcribe.
        row = _ROW_SECONDS[0]
        return Sizing(options.data_cpus or cores // 16 + 1, row, max(4 * row, seconds / _MOST_SHARES))
    # Each model process takes up to two cores, and the driver one. More GPUs may bring more cores.
    cores = cores * placement.most // max(min(int(ray.cluster_resources().get("GPU", 1)), placement.most), 1)
    spare = max(cores - 2 * placement.most - 1, cores // 2, 1)
    row = min(max(int(seconds) // (_ROWS_PER_ACTOR * placement.most), _ROW_SECONDS[0]), _ROW_SECONDS[1])
    # Sizes are only estimates, and a share a little over a row would end in a stub.
    return Sizing(options.data_cpus or spare, int(1.3 * row), max(row, seconds / max(_MOST_SHARES, 20 * spare)))
