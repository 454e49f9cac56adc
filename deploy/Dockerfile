# From the repository's root: docker build -f deploy/Dockerfile -t ogive .
FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/ogive --root /out

FROM debian:trixie-slim
# The system's roots, by which --tls verifies a server.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
RUN useradd --uid 10911 --user-group --no-create-home ogive && install -d -o ogive -g ogive /data
COPY --from=build /out/bin/ogive /usr/local/bin/ogive
USER 10911:10911
ENV HOME=/data OGIVE_DATA=/data OGIVE_LISTEN=0.0.0.0
WORKDIR /data
VOLUME /data
# The name server, the other nodes, gRPC, HTTP, and the first shard. A cluster's shards have the ports 10909 to 11931.
EXPOSE 9876 9877 8081 9880 10911
ENTRYPOINT ["ogive"]
