# fabricmgr on four simulated racks. docs/install/deployment.md shows how to make the three secrets.
name: fabricmgr

x-fabricmgr: &fabricmgr
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: fabricmgr
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/install/deployment.md}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that runs during initialisation listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fabricmgr]
      interval: 2s
      retries: 30

  simulator:
    <<: *fabricmgr
    entrypoint: [fabricmgr-sim]
    command:
      - --racks=4
      - --host=0.0.0.0
      - --advertise=simulator
      - --control-port=9000
      - --ufm-port=9001
      - --rack-port=9370
      - --ufm-token=${FABRICMGR_UFM_TOKEN:?see docs/install/deployment.md}
      - --site-out=/var/lib/fabricmgr/site.yaml
    volumes: ["site:/var/lib/fabricmgr"]
    healthcheck:
      test: [CMD, test, -s, /var/lib/fabricmgr/site.yaml]
      interval: 2s
      retries: 30

  server:
    <<: *fabricmgr
    command: [serve, --host=0.0.0.0]
    environment:
      FABRICMGR_DATABASE_URL: postgresql://fabricmgr:${POSTGRES_PASSWORD}@postgres/fabricmgr
      FABRICMGR_ADMIN_TOKEN: ${FABRICMGR_ADMIN_TOKEN:?see docs/install/deployment.md}
      FABRICMGR_UFM_TOKEN: ${FABRICMGR_UFM_TOKEN}
    ports: ["127.0.0.1:8470:8470"]
    stop_grace_period: 4m
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/readyz')"]
      interval: 5s
      retries: 24

  apply-site:
    <<: *fabricmgr
    command: [site, apply, /var/lib/fabricmgr/site.yaml, --yes]
    environment:
      FABRICMGR_URL: http://server:8470
      FABRICMGR_TOKEN: ${FABRICMGR_ADMIN_TOKEN}
    volumes: ["site:/var/lib/fabricmgr:ro"]
    depends_on:
      server: {condition: service_healthy}
      simulator: {condition: service_healthy}

volumes:
  database:
  site:
