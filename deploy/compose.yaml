# A cluster of three nodes:
#   export OGIVE_CLUSTER_SECRET=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build
# To grow it, add a service like node-3, with a volume of its own. OGIVE_JOIN stays as it is.
name: ogive

x-node: &node
  image: ogive
  pull_policy: never
  restart: unless-stopped
  # A node forwards for up to 35 s after it has handed over.
  stop_grace_period: 90s
  read_only: true
  cap_drop: [ALL]
  ulimits:
    nofile: 1048576
  # The nodes know each other by name. Clients are told a container's address, which a Linux host reaches too.
  entrypoint:
    - bash
    - -c
    - exec ogive --node "$$0" --set nodeAddress="$$0" --advertise "$$(hostname -I | cut -d' ' -f1)" "$$@"
  environment:
    OGIVE_JOIN: node-1,node-2,node-3
    OGIVE_CLUSTER_SECRET: ${OGIVE_CLUSTER_SECRET:?choose a secret for the nodes}
    # The nodes share one machine's cores.
    OGIVE_SET: shardsPerNode=1
  healthcheck:
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9880 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^ok' <&3
    interval: 10s
    start_period: 5m

services:
  node-1:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [node-1]
    ports: [127.0.0.1:9876:9876, 127.0.0.1:9880:9880]
    volumes: [node-1:/data]
  node-2:
    <<: *node
    command: [node-2]
    ports: [127.0.0.1:9886:9876, 127.0.0.1:9881:9880]
    volumes: [node-2:/data]
  node-3:
    <<: *node
    command: [node-3]
    ports: [127.0.0.1:9896:9876, 127.0.0.1:9882:9880]
    volumes: [node-3:/data]

volumes:
  node-1:
  node-2:
  node-3:
