# docker build -f infra/Dockerfile -t planktonray:0.1.0 .
# PyPI's torch carries its own CUDA libraries, so one image serves CPU and GPU nodes.
FROM python:3.14-slim-bookworm

# KubeRay's health probes call wget; Ray's VM launcher needs rsync and ssh.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

COPY pyproject.toml README.md /src/
COPY planktonray /src/planktonray
# The KubeRay manifests name this version of Ray.
RUN pip install --no-cache-dir "ray[default,train]==2.61.0" "/src[s3]"
COPY jobs /opt/jobs

USER 1000
WORKDIR /home/ray
ENV HOME=/home/ray RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
# The NVIDIA container runtime reads the first two. GKE mounts the driver under /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/usr/local/nvidia/bin:$PATH LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
# With this file in place, Ray does not query the cloud metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml

ARG FEATURES=compact
RUN python -c "from planktonray.features.encoders.interface import build_encoder; build_encoder('$FEATURES')"
