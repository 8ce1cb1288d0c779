# One image for the API, MLflow and every Ray node. From the repository's root:
#   docker build -f deploy/Dockerfile -t dpl-service:0.1.0 .
# PyPI's torch brings its own CUDA libraries, so a node needs only NVIDIA's driver (580 or later) and container toolkit.
FROM python:3.14-slim

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -r /var/lib/apt/lists

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source && rm -r /source

# Ray's dashboard probes cloud metadata addresses unless it finds the bootstrap file.
RUN useradd --uid 1000 --create-home dpl \
    && install -d -o dpl -g dpl -m 700 /var/lib/dpl /var/lib/mlflow \
    && echo '{}' > /home/dpl/ray_bootstrap_config.yaml

ENV DPL_HOME=/var/lib/dpl
ENV DPL_LOG_FORMAT=json
ENV HF_HOME=/var/lib/dpl/hub
ENV HF_HUB_DISABLE_TELEMETRY=1
ENV HF_HUB_DISABLE_UPDATE_CHECK=1
# GKE mounts the NVIDIA driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV MLFLOW_DISABLE_TELEMETRY=true
ENV MLFLOW_ENABLE_AI_GATEWAY=false
ENV MLFLOW_MODEL_CATALOG_URI=""
ENV MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV ORT_DISABLE_TELEMETRY=1
ENV PYTHONUNBUFFERED=1
ENV RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
ENV RAY_USAGE_STATS_ENABLED=0
ENV RAY_USAGE_STATS_REPORT_URL=disabled

USER 1000:1000
WORKDIR /home/dpl
CMD ["dpl", "--help"]
