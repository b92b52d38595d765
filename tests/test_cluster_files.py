"""cluster.yaml, the KubeRay manifests and the Dockerfile, as far as they can be checked without a cloud."""

import shlex
import tomllib
from pathlib import Path

import pytest
import ray
import typer.main
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

from earful.cli.main import run
from earful.options import ServeOptions

ROOT = Path(__file__).parents[1]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_cluster_yaml_meets_rays_schema_and_is_bounded():
    config = prepare_config(read("cluster.yaml"))
    validate_config(config)
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["max_workers"], workers["resources"]["GPU"]) == (
        0,
        config["max_workers"],
        1,
    )
    assert config["idle_timeout_minutes"] <= 10


@pytest.mark.parametrize(("name", "key"), [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")])
def test_rays_autoscaler_finds_gpu_workers_in_a_kuberay_manifest(name, key):
    spec = read(f"configs/{name}.yaml")["spec"][key]
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": name, "namespace": "default"}, "spec": spec})
    workers = config["available_node_types"]["gpu"]
    assert (workers["max_workers"], workers["resources"]["GPU"]) == (8, 1)
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]


def test_the_rayjobs_command_and_the_rayservices_config_are_valid():
    words = shlex.split(read("configs/rayjob.yaml")["spec"]["entrypoint"])
    assert words[:3] == ["python", "-m", "pipelines.bulk"]
    assert typer.main.get_command(run).commands["bulk"].make_context("bulk", words[3:]).params["gpus"] == "1:8"
    served = yaml.safe_load(read("configs/rayservice.yaml")["spec"]["serveConfigV2"])
    assert served == read("configs/autoscaling.yaml")
    assert ServeOptions.parse(ServeDeploySchema.model_validate(served).applications[0].args).gpus == "1:8"


def test_the_dockerfile_copies_all_that_the_wheel_needs():
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {
        "pyproject.toml",
        project["project"]["readme"],
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
    }
    assert needed <= copied and all((ROOT / name).exists() for name in copied)
    assert {f"!{name}" for name in copied} <= set((ROOT / ".dockerignore").read_text().split())
