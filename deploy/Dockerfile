# From the repository's root: docker build -f deploy/Dockerfile -t feedweir .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl tzdata \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 8470 --home-dir /var/lib/feedweir --create-home feedweir
COPY --from=build /built/bin/feedweir /usr/local/bin/
USER feedweir
WORKDIR /var/lib/feedweir
VOLUME /var/lib/feedweir
EXPOSE 8470
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:8470/ready"]
ENTRYPOINT ["feedweir"]
CMD ["run"]
