# The service on one machine with NVIDIA GPUs. docs/operations.md says what to put in `.env`.
name: dpl

x-ours: &ours
  image: dpl-service:0.1.0
  pull_policy: never
  init: true
  ulimits: {nofile: 65536}  # Docker's default of 1,024 open files is too few for Ray.
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-shared-files: &shared-files
  - home:/var/lib/dpl
  # At the host's own path, so that `dpl submit` there gives paths that the service knows.
  - type: bind
    source: ${DPL_DATA:?set it to the absolute path of your data}
    target: ${DPL_DATA}
    read_only: true

x-ray-login: &ray-login
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random text}

services:
  api:
    <<: *ours
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [dpl, serve, --host=0.0.0.0, --port=8000]
    environment:
      DPL_TOKEN: ${DPL_TOKEN:?set it to a long random text}
      DPL_DATA_ROOT: ${DPL_DATA}
      DPL_DATABASE_URL: postgresql://dpl@postgres/dpl
      PGPASSWORD: ${POSTGRES_PASSWORD}
      DPL_RAY_URL: http://ray-head:8265
      DPL_RAY_TOKEN: ${RAY_AUTH_TOKEN}
      DPL_MLFLOW_URL: http://mlflow:5000
      DPL_MLFLOW_TOKEN: ${DPL_TOKEN}
      DPL_MLFLOW_PUBLIC_URL: http://127.0.0.1:5050
    volumes: *shared-files
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8000/healthz"]
      start_period: 60s
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      POSTGRES_USER: dpl
      POSTGRES_DB: dpl
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dpl]
      interval: 5s
      start_period: 60s

  mlflow:
    <<: *ours
    command:
      - mlflow
      - server
      - --app-name=dpl
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --allowed-hosts=mlflow:5000,127.0.0.1:*,localhost:*
      - --backend-store-uri=sqlite:////var/lib/mlflow/mlflow.db
      - --artifacts-destination=/var/lib/mlflow/artifacts
    environment:
      DPL_TOKEN: ${DPL_TOKEN}
    volumes: ["mlflow:/var/lib/mlflow", "home:/var/lib/dpl:ro"]  # The home has people's hashed tokens.
    ports: ["127.0.0.1:5050:5000"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"]
      start_period: 60s

  ray-head:
    <<: *ours
    command:
      - ray
      - start
      - --head
      - --block
      - --port=6379
      - --dashboard-host=0.0.0.0
      - --num-cpus=0  # It runs the jobs' drivers, and trains nothing.
      - --num-gpus=0
      - --object-store-memory=500000000
    environment: *ray-login
    volumes: *shared-files
    shm_size: 1gb

  ray-worker:
    <<: *ours
    command: [ray, start, --block, --address=ray-head:6379, --object-store-memory=500000000]
    environment: *ray-login
    volumes: *shared-files
    shm_size: 16gb  # Batches pass from the loader's processes through shared memory.
    depends_on: [ray-head]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  home:
  postgres:
  mlflow:
