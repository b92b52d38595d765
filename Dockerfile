# The image for configs/rayjob.yaml and configs/rayservice.yaml. PyPI's torch brings CUDA; the node brings the driver.
FROM python:3.12-slim

# Triton compiles its launchers with gcc, and KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY earful /source/earful
COPY app /source/app
COPY pipelines /source/pipelines
RUN pip install --no-cache-dir /source && rm -r /source

RUN useradd --create-home earful
USER earful
WORKDIR /home/earful
ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility

# So that a new pod downloads nothing, and every pod has the same revision.
RUN python -c "from earful.models.catalog import open_model; from earful.options import DEFAULT_MODEL as name; open_model(name)"
