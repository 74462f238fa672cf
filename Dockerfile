# The image holds one static binary, which serves the demo or a remote server as it is.
# To serve a stdio server, copy the binary into that server's image instead, as docs/deploy/node/Dockerfile does.

FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin tidegate

FROM scratch
COPY --from=build /source/target/release/tidegate /tidegate
USER 65534:65534
EXPOSE 8000
ENTRYPOINT ["/tidegate"]
CMD ["--demo", "--outputTransport", "streamableHttp"]
