# docker build -f docker/gpu.Dockerfile -t curricle:gpu .
FROM vllm/vllm-openai:v0.32.0

COPY . /opt/curricle
RUN uv pip install --system --no-cache --compile-bytecode -c /opt/curricle/constraints.txt '/opt/curricle[cluster]'

# Without this file and these variables, Ray, MLflow and vLLM contact outside hosts.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=file:///dev/null \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    VLLM_NO_USAGE_STATS=1

WORKDIR /sweeps
ENTRYPOINT []
CMD ["curricle", "doctor"]
