# docs/how-to/deployment.md says how to make the three secrets.
name: unlearnd

x-settings: &settings
  UNLEARND_DATABASE_URL: postgresql://unlearnd:${POSTGRES_PASSWORD:?see docs/how-to/deployment.md}@postgres:5432/unlearnd
  UNLEARND_BROKER_URL: redis://:${REDIS_PASSWORD:?see docs/how-to/deployment.md}@redis:6379/0
  UNLEARND_STORE_URL: ${UNLEARND_STORE_URL:-/var/lib/unlearnd/store}

x-part: &part
  # Optional: further UNLEARND_* settings, and AWS_* for a store in S3. A name under `environment`
  # hides this file's value, even if it has none itself.
  env_file: [{ path: unlearnd.env, required: false }]
  volumes: [store:/var/lib/unlearnd/store]
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *part
  build:
    context: .
    target: worker
    args: { TORCH_INDEX_URL: "${TORCH_INDEX_URL:-}" }
  environment: *settings
  healthcheck:
    test: [CMD-SHELL, 'find "$$UNLEARND_DATA_DIR/worker-alive" -mmin -1 | grep -q .']
    interval: 15s
    start_period: 60s

services:
  api:
    <<: *part
    build: { context: ., target: api }
    command: [api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      UNLEARND_API_KEY: ${UNLEARND_API_KEY:?see docs/how-to/deployment.md}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz", timeout=8)
      interval: 15s
      timeout: 10s
      start_period: 30s

  worker:
    <<: *worker
    command: [worker, --device, cpu]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  migrate:
    build: { context: ., target: api }
    command: [migrate]
    environment: *settings
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: unlearnd
      POSTGRES_DB: unlearnd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/how-to/deployment.md}
    volumes: [database:/var/lib/postgresql/data]
    restart: unless-stopped
    healthcheck:
      # Over TCP: while it first sets itself up, it already answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, unlearnd]
      interval: 5s
      start_period: 30s

  # No volume: Redis holds nothing that must last.
  redis:
    image: redis:7
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?see docs/how-to/deployment.md}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/how-to/deployment.md}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

volumes:
  database:
  store:
