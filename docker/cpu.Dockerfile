# docker build -f docker/cpu.Dockerfile -t curricle:cpu .
FROM python:3.11-slim

# The usual wheel of torch brings several GB of CUDA. To leave that out, give the index of PyTorch's CPU wheels.
ARG TORCH_INDEX=""
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.13.0

COPY . /opt/curricle
RUN pip install --no-cache-dir -c /opt/curricle/constraints.txt '/opt/curricle[cluster]'

# Without this file and these variables, Ray and MLflow contact outside hosts.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=file:///dev/null \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""

WORKDIR /sweeps
CMD ["curricle", "doctor"]
