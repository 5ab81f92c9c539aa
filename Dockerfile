FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    binary=$(scripts/build-static) && cp "$binary" /steadyclaw

FROM debian:bookworm-slim
# The binary needs only the time zones. The rest is for the shell tool, and tini reaps what its commands leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git jq python3 python3-venv tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 steadyclaw \
    && install --directory --mode 700 --owner steadyclaw --group steadyclaw /data
COPY --from=build /steadyclaw /usr/local/bin/
USER 1000:1000
ENV STEADYCLAW_HOME=/data
WORKDIR /home/steadyclaw
VOLUME /data
HEALTHCHECK --start-period=30s --timeout=15s CMD ["sh", "-c", "steadyclaw status --json | jq --exit-status --null-input 'input | .running and .trouble == null'"]
ENTRYPOINT ["tini", "--", "steadyclaw"]
CMD ["run"]
