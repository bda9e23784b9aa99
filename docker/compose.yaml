# Set POSTGRES_PASSWORD and MOLCLUSTDB_PASSWORD, in the environment or in docker/.env. See docs/operations.md.
name: molclustdb

services:
  postgres:
    image: postgres:18
    command: >-
      postgres -c shared_buffers=1GB -c work_mem=64MB -c maintenance_work_mem=512MB
      -c max_wal_size=4GB -c random_page_cost=1.1 -c jit=off
    environment:
      POSTGRES_DB: molclustdb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the superuser}
      # The image would otherwise trust loopback inside the container.
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
      MOLCLUSTDB_PASSWORD: ${MOLCLUSTDB_PASSWORD:?choose a password for the role molclustdb}
    ports:
      - 127.0.0.1:${MOLCLUSTDB_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql
      - ./create-owner.sql:/docker-entrypoint-initdb.d/create-owner.sql:ro
    shm_size: 1gb
    healthcheck:
      # Uses TCP, because the image's temporary server during initialisation accepts socket connections.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres, --dbname=molclustdb]
      interval: 5s
      timeout: 5s
      retries: 12
    stop_grace_period: 1m
    restart: unless-stopped

  worker:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      MOLCLUSTDB_URL: postgresql://molclustdb@postgres/molclustdb
      # Passed outside the URL, so that it needs no percent-encoding.
      PGPASSWORD: ${MOLCLUSTDB_PASSWORD:?choose a password for the role molclustdb}
    volumes:
      - kernels:/home/molclustdb/.cache
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test: [CMD, molclustdb, worker, --check]
      interval: 30s
      timeout: 15s
      start_period: 1m
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  data:
  kernels:
