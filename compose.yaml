# quotamark on PostgreSQL, with its roles apart. docs/deployment.md lists what goes in .env.
x-quotamark: &quotamark
  build: .
  restart: unless-stopped
  stop_grace_period: 90s
  env_file: .env
  environment:
    QUOTAMARK_DATABASE_URL: postgres://quotamark:${POSTGRES_PASSWORD:?}@database/quotamark
    QUOTAMARK_SECRET_KEY: ${QUOTAMARK_SECRET_KEY:?}
  depends_on:
    setup: { condition: service_completed_successfully }

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: quotamark
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "quotamark"]
      interval: 2s
      retries: 30

  setup:
    <<: *quotamark
    restart: "no"
    entrypoint: ["sh", "-ec"]
    command:
      - |
        quotamark user admin admin --from-env ADMIN_PASSWORD
        quotamark key add programs --from-env PROGRAMS_KEY
    healthcheck: { disable: true }
    depends_on:
      database: { condition: service_healthy }

  collect:
    <<: *quotamark
    command: ["collect", "--host", "0.0.0.0"]
    ports: ["127.0.0.1:8001:8001"]
    volumes: ["collect:/data"]

  web:
    <<: *quotamark
    command: ["web", "--host", "0.0.0.0"]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["web:/data"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]

  work:
    <<: *quotamark
    command: ["work"]
    volumes: ["work:/data"]
    healthcheck: { disable: true }

volumes: { database: {}, collect: {}, web: {}, work: {} }
