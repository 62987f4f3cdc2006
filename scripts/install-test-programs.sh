#!/bin/sh
# Installs the programs that some tests need, where this machine allows. A test whose program is missing
# is skipped with that reason; in CI it fails.
set -eu
tools=$1
PATH="$PATH:/usr/sbin:$tools/bin"

missing=""
for pair in git:git bwrap:bubblewrap chromium:chromium ip:iproute2 sshd:openssh-server \
    slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client mpirun:openmpi-bin \
    docker-registry:docker-registry buildah:buildah; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing postgresql"
if [ -n "$missing" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
elif [ -n "$missing" ]; then
    echo "Some tests will be skipped. To run them, install:$missing"
fi

if [ ! -e "$tools/bin/helm" ] && command -v micromamba >/dev/null; then
    rm -rf "$tools"
    micromamba create -q -y -p "$tools" -c conda-forge docker-compose etcd kubernetes-server kubernetes-helm crane
elif [ ! -e "$tools/bin/crane" ] && command -v micromamba >/dev/null; then
    micromamba install -q -y -p "$tools" -c conda-forge crane
fi

# Apart, since it pins a botocore of its own.
if [ ! -e "$tools/aws/bin/aws" ]; then
    .venv/bin/uv venv --quiet --clear --python .venv/bin/python "$tools/aws"
    .venv/bin/uv pip install --quiet --compile-bytecode --python "$tools/aws" awscli
fi

# The tests themselves reach no network.
.venv/bin/python -c "
from huggingface_hub import snapshot_download
snapshot_download('distilbert/distilgpt2', allow_patterns=['*.json', '*.txt', '*.safetensors'], ignore_patterns='*/*')
" >/dev/null 2>&1 || echo "The fine-tuning example's model cannot be downloaded."
