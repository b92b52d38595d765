"""The two deployments, and their replicas."""

from typing import Any

import ray
from ray import serve

from app.access import Access
from app.ingress import Ingress
from app.model import Model
from app.sizing import INGRESS_REPLICAS_PER_GPU, choose_sizing
from earful.options import ServeOptions
from earful.ray_cluster import place_model

DRAIN_SECONDS = 600
_COMMON: dict[str, Any] = {
    # Earful refuses work itself, by limits that know a health check from an upload.
    "max_ongoing_requests": 100_000,
    "graceful_shutdown_timeout_s": DRAIN_SECONDS,
    "graceful_shutdown_wait_loop_s": 0.2,
    "logging_config": {"enable_access_log": False},
}


def bind(options: ServeOptions, access: Access, can_grow: bool) -> serve.Application:
    placement = place_model(options, can_grow)
    sizing = choose_sizing(options, placement, int(ray.cluster_resources().get("CPU", 0)))
    # A cluster that starts GPU machines brings their cores too. Only an ingress that reserves one moves there.
    grows = can_grow and bool(options.gpus) and not options.ingress_replicas
    most_ingresses = INGRESS_REPLICAS_PER_GPU * placement.most if grows else sizing.ingress_replicas
    model = serve.deployment(
        Model,
        ray_actor_options=placement.resources,
        health_check_period_s=2,
        health_check_timeout_s=15,
        # A replica that keeps up has only a few calls at a time.
        **_replicas(placement.fewest, placement.most, ongoing=8),
        **_COMMON,
    )
    ingress = serve.deployment(
        Ingress,
        ray_actor_options={"num_cpus": int(grows)},
        **_replicas(1 if grows else sizing.ingress_replicas, most_ingresses, ongoing=16),
        **_COMMON,
    )
    application: serve.Application = ingress.bind(options, access, sizing, model.bind(options))
    return application


def _replicas(fewest: int, most: int, ongoing: int) -> dict[str, Any]:
    if fewest == most:
        return {"num_replicas": fewest}
    return {"autoscaling_config": {"min_replicas": fewest, "max_replicas": most, "target_ongoing_requests": ongoing}}
