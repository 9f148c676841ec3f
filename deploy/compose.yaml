# A Dask cluster and an S3 server on one machine. docs/deploy.md has the commands.
name: foveal

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${FOVEAL_S3_KEY:?choose an access key for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${FOVEAL_S3_SECRET:?choose a secret for the S3 server}

# On Linux, every user of the machine can connect to a container's ports, published or not. Dask
# therefore requires this TLS key, which the entry point of the first container generates.
x-tls: &tls
  FOVEAL_TLS_FILE: /var/lib/foveal-tls/cluster.pem

x-environment: &environment
  <<: [*credentials, *tls]
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  DASK_SCHEDULER_ADDRESS: tls://scheduler:8786

x-foveal: &foveal
  image: foveal:0.1.0
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  volumes: ["tls:/var/lib/foveal-tls"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 gateway checks credentials, so the other components listen on loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1
      -master.telemetry=false -master.peers=none
      -master.volumePreallocate=false -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  # A client of the scheduler can run code on its workers, so it publishes no port.
  scheduler:
    <<: *foveal
    command: >-
      dask scheduler --protocol tls --host 0.0.0.0 --port 8786
      --no-dashboard --dashboard-address 127.0.0.1:0
    environment: *tls
    restart: unless-stopped

  # Dask's memory limit does not cover the decoder subprocess, so the container sets the limit.
  worker:
    <<: *foveal
    command: >-
      dask worker --nthreads 1 --no-nanny --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0
    environment: *environment
    depends_on: [scheduler]
    deploy:
      replicas: ${FOVEAL_WORKERS:-2}
      resources:
        limits: { memory: 4g }
    restart: unless-stopped

  job:
    <<: *foveal
    profiles: [job]
    command: foveal run /etc/foveal/job.toml
    environment: *environment
    volumes: ["tls:/var/lib/foveal-tls", "./job.toml:/etc/foveal/job.toml:ro"]
    depends_on:
      s3: { condition: service_healthy }
      worker: { condition: service_started }

volumes:
  s3:
  tls:
