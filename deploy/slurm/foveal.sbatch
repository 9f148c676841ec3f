#!/bin/bash
# Runs one job file on a temporary Dask cluster. Activate Foveal's environment, and submit the
# script from a directory that every node can access:
#   sbatch --ntasks=64 foveal.sbatch job.toml
#SBATCH --job-name=foveal
#SBATCH --ntasks=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=12:00:00
#SBATCH --dependency=singleton
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

job_file=${1:?usage: sbatch foveal.sbatch JOB_FILE}
private_directory=$(mktemp -d "$PWD/.foveal-cluster.XXXXXX")
process_ids=()

# shellcheck disable=SC2329 # The trap calls this function.
stop_cluster() {
    for process_id in "${process_ids[@]}"; do
        kill "$process_id" 2>/dev/null || true
        wait "$process_id" || true
    done
    rm -rf "$private_directory"
}
trap stop_cluster EXIT

# Other users can connect to the cluster's ports, so Dask requires a TLS key made for this job.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=foveal \
    -keyout "$private_directory/key.pem" -out "$private_directory/cert.pem"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private_directory/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private_directory/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private_directory/key.pem"
done

# Dask always starts HTTP servers, which have no authentication, so they get no routes.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'

# With a recent OpenSSL, Python can report one peer's abrupt close as an error on its other
# connections (CPython issue 148594). Dask's peers close that way. Ignoring it is safe, because
# each Dask message states its own length.
export OPENSSL_CONF=$private_directory/openssl.cnf
printf '%s\n' 'openssl_conf = init' '[init]' 'ssl_conf = ssl' '[ssl]' 'system_default = all' \
    '[all]' 'Options = IgnoreUnexpectedEOF' >"$OPENSSL_CONF"

# Each process uses one thread. The malloc thresholds make glibc reuse the memory of freed arrays.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1
export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=67108864
export ARROW_DEFAULT_MEMORY_POOL=system

dask scheduler --protocol tls --host "$SLURMD_NODENAME" --port 0 \
    --scheduler-file "$private_directory/scheduler.json" \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
process_ids+=($!)
until [[ -s $private_directory/scheduler.json ]]; do
    kill -0 "${process_ids[0]}" # If the scheduler has exited, this fails and ends the script.
    sleep 1
done
scheduler_address=$(grep -o 'tls://[^"]*' "$private_directory/scheduler.json")

# Dask's memory limit does not cover the decoder subprocess, so Slurm sets the limit.
# shellcheck disable=SC2016 # SLURMD_NODENAME is expanded on each node.
srun --kill-on-bad-exit=0 --wait=0 bash -c 'exec "$@" --host "$SLURMD_NODENAME"' - \
    dask worker "$scheduler_address" --nthreads 1 --memory-limit 0 --death-timeout 120 \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
process_ids=($! "${process_ids[@]}") # The workers are stopped before the scheduler.

# Every exit status except 0 (success) and 2 (usage error) is retried, up to three times.
for delay_seconds in 0 60 60 60; do
    sleep "$delay_seconds"
    foveal run "$job_file" --scheduler "$scheduler_address" && exit_status=0 || exit_status=$?
    case $exit_status in 0 | 2) break ;; esac
done
exit "$exit_status"
