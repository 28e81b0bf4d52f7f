# docker build -f docker/gpu.Dockerfile -t curricle:gpu .
# docker run --gpus all --shm-size=16g -v "$PWD":/sweeps curricle:gpu curricle doctor
# It has CUDA 13, so the host needs NVIDIA's driver 580 or later. With Docker's own 64 MB of /dev/shm, NCCL may fail
# and Ray keeps its objects on disk.
FROM vllm/vllm-openai:v0.32.0

# torch.compile and Triton build C and C++ against Python's headers when a job starts. The base image has the headers.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ && rm -rf /var/lib/apt/lists/* \
    && echo '#include <Python.h>' | g++ -fsyntax-only -x c++ \
        -I"$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" -

COPY . /opt/curricle
RUN uv pip install --system --no-cache --compile-bytecode -c /opt/curricle/constraints.txt '/opt/curricle[cluster]'

# Without this file and these variables, Ray, MLflow and vLLM contact outside hosts.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=file:///dev/null \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    VLLM_NO_USAGE_STATS=1

# Models are downloaded once, beside the sweeps.
ENV HF_HOME=/sweeps/.hub

WORKDIR /sweeps
ENTRYPOINT []
CMD ["curricle", "doctor"]
