#!/usr/bin/env bash
# What launch/tpu.sh runs on each TPU worker. The command outlives the SSH connection.

set -euo pipefail
mkdir -p ~/mixmatch_jax
cd ~/mixmatch_jax
export PATH=$PATH:~/.local/bin

# The command holds this lock for as long as it lives.
running() {
  ! flock --nonblock lock true
}

case $1 in
  install)
    running && exit
    # The image's own Python may be older than JAX needs, so uv brings one.
    command -v uv >/dev/null || python3 -m pip install --user --quiet uv
    [[ -d venv ]] || uv venv --python 3.12 venv
    mkdir -p source
    tar -xzf ../mixmatch_jax.tar.gz -C source
    uv pip install --python venv --reinstall-package mixmatch_jax './source[tpu]'
    ;;
  start)
    shift
    if running; then
      printf '%s\0' "$@" | cmp -s - arguments && exit
      echo "Error: this slice is running another command." >&2 && exit 1
    fi
    printf '%s\0' "$@" >arguments
    rm -f status
    exec 9>lock
    flock 9
    # shellcheck disable=SC2016
    setsid bash -c 'cd source; ../venv/bin/mixmatch-jax "$@"; echo $? >../status' - "$@" \
      </dev/null >>log 2>&1 &
    ;;
  status)
    if running; then echo running; else cat status 2>/dev/null || echo lost; fi
    ;;
  tail) tail -n 30 log ;;
  follow) tail -n 100 -F log ;;
esac
