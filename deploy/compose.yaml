# Two nodes on one PostgreSQL journal. See docs/install.md.
x-node: &node
  image: feedweir:0.1.0
  pull_policy: never
  restart: always
  depends_on:
    journal: { condition: service_healthy }
  environment:
    ADMIN_TOKEN: ${ADMIN_TOKEN:?set it to a long random word}
    JOURNAL_PASSWORD: ${JOURNAL_PASSWORD:?set it to a long random word}
    SOURCE_URL: ${SOURCE_URL:?set it to the URL of the database that has the outbox}
  volumes:
    - ./feedweir.toml:/var/lib/feedweir/feedweir.toml:ro
    - ./plugins:/var/lib/feedweir/plugins:ro

services:
  one:
    <<: *node
    hostname: one
    ports: ["127.0.0.1:8471:8470"]
  two:
    <<: *node
    hostname: two
    ports: ["127.0.0.1:8472:8470"]
  journal:
    image: postgres:15
    restart: always
    environment:
      POSTGRES_USER: feedweir
      POSTGRES_PASSWORD: ${JOURNAL_PASSWORD}
    volumes: ["journal:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "feedweir"]
      interval: 2s
      retries: 30

volumes:
  journal:
