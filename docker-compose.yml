# The cpu profile. For a GPU: docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
# A variable that has no value here is passed on from the shell, or from .env.
name: voxfleet

x-service: &service
  restart: unless-stopped
  init: true
  stop_grace_period: 40s # Longer than drain_s.

x-environment: &environment
  VOXFLEET_PROFILE: cpu
  VOXFLEET_REDIS_URL: redis://:${REDIS_PASSWORD:-}@redis:6379
  VOXFLEET_HOST: 0.0.0.0
  VOXFLEET_LOG_FORMAT: ${VOXFLEET_LOG_FORMAT:-json}
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:

x-models: &models
  build: {context: ., dockerfile: deploy/worker-cpu.Dockerfile}
  environment:
    <<: *environment
    VOXFLEET_WORKER_PORT: 8001
    HF_TOKEN:
  volumes: ["models:/models"]

x-worker: &worker
  <<: [*service, *models]
  depends_on:
    redis: {condition: service_healthy}
    pull: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python3, -m, voxfleet.probe, "http://127.0.0.1:8001/readyz"]
    interval: 10s
    start_period: 15m

services:
  redis:
    image: valkey/valkey:9
    command: [valkey-server, --save, "", --appendonly, "no", --maxmemory-policy, noeviction,
              --requirepass, "${REDIS_PASSWORD:-}"]
    user: valkey
    restart: unless-stopped
    healthcheck:
      test: [CMD, valkey-cli, ping] # An authentication error also shows that it is up.
      interval: 2s

  # Only the proxy publishes a port, so that the gateway can be scaled.
  proxy:
    <<: *service
    image: nginx:1.31-alpine
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/proxy.conf]
    user: nginx
    depends_on:
      gateway: {condition: service_healthy}
    ports: ["${LISTEN:-127.0.0.1:8000}:8000"]
    volumes: ["./deploy/proxy.conf:/etc/nginx/proxy.conf:ro"]
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8000/healthz"]
      interval: 10s

  gateway:
    <<: *service
    build: {context: ., dockerfile: deploy/gateway.Dockerfile}
    command: [gateway]
    depends_on: # The gateway stops first, so that its open requests still have workers.
      encoder: {condition: service_started}
      decoder: {condition: service_started}
      vocoder: {condition: service_started}
    environment:
      <<: *environment
      VOXFLEET_API_KEY:
      VOXFLEET_KEYS:
      VOXFLEET_ALLOWED_HOSTS:
      VOXFLEET_ALLOWED_ORIGINS:
    volumes: ["data:/data"]
    healthcheck:
      test: [CMD, python3, -m, voxfleet.probe, "http://127.0.0.1:8000/healthz"]
      interval: 10s
      start_period: 30s

  # Runs once before the workers, so that none of them finds a model half downloaded.
  pull:
    <<: *models
    command: [pull]
    init: true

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
