# With the embedded broker, which needs a user before it listens beyond loopback:
#
#   docker compose run --rm mqhook user add homeassistant
#   docker compose up -d
#
# docs/external-broker.md shows the mosquitto profile, and docs/failover.md the failover profile.
services:
  mqhook: &node
    build: .
    restart: unless-stopped
    environment:
      # Blank means the embedded broker.
      MQHOOK_BROKER__URL: ${BROKER_URL:-}
      # Blank means a single node. Only these containers can reach PostgreSQL, so it has no TLS.
      MQHOOK_STORAGE__POSTGRES: ${FAILOVER_PASSWORD:+postgres://mqhook:${FAILOVER_PASSWORD}@postgres/mqhook?sslmode=disable}
    ports:
      - "1883:1883"
      - "8780:8780"
      # The admin port has no TLS, so it stays on this machine.
      - "127.0.0.1:8781:8781"
    volumes:
      - mqhook-data:/data
    read_only: true
    cap_drop: [ALL]
    # A clean shutdown can take longer than the default of 10 s.
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, mqhook, source, readyz]
      interval: 30s
      timeout: 10s
      start_period: 20s

  # Whichever of the two nodes is the standby counts as unhealthy, since it takes no pushes.
  mqhook-2:
    <<: *node
    profiles: [failover]
    environment:
      MQHOOK_BROKER__URL: ${BROKER_URL:-}
      MQHOOK_STORAGE__POSTGRES: postgres://mqhook:${FAILOVER_PASSWORD:-}@postgres/mqhook?sslmode=disable
    ports:
      - "1885:1883"
      - "8782:8780"
      - "127.0.0.1:8783:8781"
    volumes:
      - mqhook-2-data:/data

  postgres:
    image: postgres:18
    profiles: [failover]
    restart: unless-stopped
    environment:
      POSTGRES_USER: mqhook
      POSTGRES_PASSWORD: ${FAILOVER_PASSWORD:-}
    volumes:
      - postgres-data:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mqhook]
      interval: 5s

  mosquitto:
    image: eclipse-mosquitto:2.0
    profiles: [mosquitto]
    restart: unless-stopped
    ports:
      - "1884:1883"
    volumes:
      - ./broker-config/mosquitto:/mosquitto/config
      - mosquitto-data:/mosquitto/data

volumes:
  mqhook-data:
  mqhook-2-data:
  postgres-data:
  mosquitto-data:
