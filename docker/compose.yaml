# The service alone:  HETPLAN_TOKEN=… docker compose -f docker/compose.yaml up
# With a Dask worker as a device, add HETPLAN_SYSTEM=/etc/hetplan/cluster.yaml and --profile cluster.
name: hetplan

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args: {EXTRAS: "[cluster]"}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-dask: &dask
  <<: *image
  profiles: [cluster]
  # Whoever reaches a scheduler can run code on its workers, so it has no way in from outside.
  networks: [cluster]
  healthcheck: {disable: true}

services:
  hetplan:
    <<: *image
    environment:
      HETPLAN_TOKEN: ${HETPLAN_TOKEN:?set HETPLAN_TOKEN to a secret}
      HETPLAN_SYSTEM: ${HETPLAN_SYSTEM:-}
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, cluster]
    volumes:
      - data:/data
      - ./cluster.yaml:/etc/hetplan/cluster.yaml:ro
    # Longer than the service takes to drain.
    stop_grace_period: 40s

  scheduler:
    <<: *dask
    command: dask scheduler --host scheduler --port 8786 --no-dashboard

  worker:
    <<: *dask
    command: dask worker tcp://scheduler:8786 --host worker --name board --no-dashboard
    depends_on: [scheduler]

networks:
  cluster: {internal: true}

volumes:
  data:
