# Two gateways on one Redis. An agent may connect to either, on port 8765 or 8766.
#
#   docker compose up --detach --wait
#   docker compose exec gateway-1 handoff-gateway agents add writer
#   docker compose exec gateway-1 cat /data/operator.token    # It works on both.
#
# The ports are published on loopback only: put TLS in front before opening them to a network.

x-gateway: &gateway
  build: .
  environment:
    HANDOFF_STORE: redis://redis:6379/0
    # Unless these are set, the first gateway to start writes them to the volume that both share.
    HANDOFF_OPERATOR_TOKEN: ${HANDOFF_OPERATOR_TOKEN:-}
    HANDOFF_SECRET: ${HANDOFF_SECRET:-}
  volumes: ["gateway-1:/data"]
  depends_on:
    redis:
      condition: service_healthy
  networks: [default, store]
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8765:8765"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8766:8765"]

  redis:
    image: redis:7-alpine
    # With an fsync before every reply, what a gateway acknowledged survives a crash of Redis too.
    command: redis-server --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      retries: 30
    networks: [store]
    restart: unless-stopped
    volumes: ["redis:/data"]

networks:
  store:
    internal: true

volumes:
  gateway-1:
  redis:
