#!/usr/bin/env bash
# The entry point of the offline bundle. It uses the GPU if there is one, and otherwise the CPU.
set -euo pipefail
cd "$(dirname "$0")"
export PATH="$PWD/bin:$PATH" HF_HUB_OFFLINE=1
unset CI

command=${1:-}
shift || true
case $command in
  test)
    [ $# -gt 0 ] || set -- test/cuda-gpu test/parity test/engine
    exec node node_modules/vitest/vitest.mjs run --no-file-parallelism "$@"
    ;;
  sanitize)
    status=0
    for tool in memcheck racecheck; do
      compute-sanitizer --tool $tool --report-api-errors no --error-exitcode 1 \
        build-cuda/Release/clm_compare "$@" || status=1
    done
    exit $status
    ;;
  bench) exec node dist/cli/main.js bench "$@" ;;
  node) exec node "$@" ;;
  *)
    echo "usage: run test [FILES] | sanitize [CASES] | bench ARGS | node ARGS" >&2
    exit 2
    ;;
esac
