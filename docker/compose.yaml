# A Ray cluster with MLflow on one machine. docs/cluster.md shows how to start it and submit to it.
name: curricle

x-node: &node
  image: curricle:cpu
  pull_policy: never
  init: true
  shm_size: 2gb
  environment:
    HF_HOME: /hub
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?choose a token, as with openssl rand -hex 32}
  volumes: [sweeps:/sweeps, hub:/hub]

services:
  head:
    <<: *node
    build: {context: .., dockerfile: docker/cpu.Dockerfile}
    command: ray start --block --head --port=6379 --dashboard-host=0.0.0.0 --num-cpus=0
    ports: [127.0.0.1:8265:8265]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8265"]
      interval: 5s
      retries: 30

  worker:
    <<: *node
    command: ray start --block --address=head:6379
    restart: unless-stopped
    depends_on: {head: {condition: service_healthy}}

  mlflow:
    image: curricle:cpu
    pull_policy: never
    init: true
    command: >-
      mlflow server --host=0.0.0.0 --port=5000 --workers=1 --artifacts-destination=/artifacts
      --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes: [artifacts:/artifacts]
    ports: [127.0.0.1:5000:5000]
    depends_on: {postgres: {condition: service_healthy}}

  postgres:
    image: postgres:17
    environment: {POSTGRES_USER: mlflow, POSTGRES_PASSWORD: *password}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 30

volumes: {sweeps: {}, hub: {}, artifacts: {}, postgres: {}}
