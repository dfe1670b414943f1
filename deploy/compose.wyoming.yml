# Adds Wyoming, for Home Assistant, on 127.0.0.1:10300, over docker-compose.yml.
# It has no authentication, so give WYOMING_LISTEN only an address that a firewall guards.
services:
  gateway:
    environment:
      VOXFLEET_WYOMING_PORT: 10300
      VOXFLEET_WYOMING_KEY:

  # As for HTTP, a proxy publishes the port, so that the gateway can be scaled.
  wyoming:
    image: nginx:1.31-alpine
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/wyoming.conf]
    user: nginx
    restart: unless-stopped
    init: true
    stop_grace_period: 40s
    depends_on:
      gateway: {condition: service_healthy}
    ports: ["${WYOMING_LISTEN:-127.0.0.1:10300}:10300"]
    volumes: ["./deploy/wyoming.conf:/etc/nginx/wyoming.conf:ro"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "10300"]
      interval: 10s
