# The cpu profile. For a GPU: docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
name: voxfleet

x-service: &service
  restart: unless-stopped
  init: true
  stop_grace_period: 35s
  depends_on:
    redis: {condition: service_healthy}

x-environment: &environment
  VOXFLEET_PROFILE: cpu
  VOXFLEET_REDIS_URL: redis://redis:6379
  VOXFLEET_HOST: 0.0.0.0

x-worker: &worker
  <<: *service
  build: {context: ., dockerfile: deploy/worker-cpu.Dockerfile}
  environment:
    <<: *environment
    VOXFLEET_WORKER_PORT: 8001
    HF_TOKEN: ${HF_TOKEN:-}
  volumes: ["models:/models"]
  healthcheck:
    test: [CMD, python3, -m, voxfleet.probe, "http://127.0.0.1:8001/readyz"]
    interval: 10s
    start_period: 30m # The first start downloads the models.

services:
  redis:
    image: valkey/valkey:9
    command: [valkey-server, --save, "", --appendonly, "no", --maxmemory-policy, noeviction]
    user: valkey
    restart: unless-stopped
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s

  gateway:
    <<: *service
    build: {context: ., dockerfile: deploy/gateway.Dockerfile}
    command: [gateway]
    depends_on: # So that it stops first, and its open requests still have workers.
      encoder: {condition: service_started}
      decoder: {condition: service_started}
      vocoder: {condition: service_started}
    environment: *environment
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]
    healthcheck:
      test: [CMD, python3, -m, voxfleet.probe, "http://127.0.0.1:8000/healthz"]
      interval: 10s
      start_period: 30s

  encoder:
    <<: *worker
    command: [worker, encoder]

  decoder:
    <<: *worker
    command: [worker, decoder]

  vocoder:
    <<: *worker
    command: [worker, vocoder]

volumes:
  data:
  models:
