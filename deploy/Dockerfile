# One image for the scheduler, the workers and the job. Build it in the repository's root:
#   docker build --file deploy/Dockerfile --tag foveal:0.1.0 .
FROM python:3.13-slim

# The optional dependencies to install, such as "heic,hybrid".
ARG EXTRAS=""
# The entry point needs openssl, so the build fails if the base image lacks it.
RUN --mount=type=bind,target=/src \
    python -m venv /opt/foveal \
    && /opt/foveal/bin/pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}" \
    && install -m 755 /src/deploy/image/entrypoint /opt/foveal/bin/ \
    && install -d -o 10001 -g 10001 /opt/foveal/kernels /var/lib/foveal-tls \
    && openssl version \
    && useradd --uid 10001 --home-dir /tmp --no-create-home foveal

# Numba's cache is specific to a CPU model, so the kernels are compiled for an instruction set level
# that the build machine and every node support. x86-64-v3 includes AVX2, and x86-64-v4 adds
# AVX-512. On Arm, use generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU} \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/numba \
    HOME=/tmp \
    PATH=/opt/foveal/bin:${PATH}

# Each process uses one thread. The malloc thresholds make glibc reuse the memory of freed arrays.
ENV OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1 \
    MKL_NUM_THREADS=1 \
    OPENCV_FOR_THREADS_NUM=1 \
    ARROW_DEFAULT_MEMORY_POOL=system \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    MALLOC_TRIM_THRESHOLD_=67108864

USER 10001:10001
WORKDIR /tmp
RUN --mount=type=bind,target=/src \
    NUMBA_CACHE_DIR=/opt/foveal/kernels python /src/deploy/image/warm_up.py

ENTRYPOINT ["entrypoint"]
CMD ["foveal", "--help"]
