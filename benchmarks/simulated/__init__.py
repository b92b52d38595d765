"""GPUs that do not exist, with a model that only waits: for measuring and testing all that surrounds the model."""

import json
import os
from pathlib import Path


def environment(speed: float, gpus: int | None = None) -> dict[str, str]:
    """Variables under which Earful's model actors run at `speed` times real time and make up their words."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": path, "EARFUL_SIMULATED_SPEED": str(speed)}
    return variables | ({"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": gpus})} if gpus else {})
