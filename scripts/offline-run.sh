#!/usr/bin/env bash
# The entry point of the offline bundle. Relative paths start at the bundle's folder.
set -euo pipefail
cd "$(dirname "$0")"
export PATH="$PWD/bin:$PATH" HF_HUB_OFFLINE=1 CLM_CACHE_DIR="${CLM_CACHE_DIR:-$PWD/.cache}"
unset CI

command=${1:-}
shift || true
case $command in
  test)
    [ $# -gt 0 ] || set -- test/cuda-gpu test/parity test/engine
    CLM_TEST_FULL=1 exec node node_modules/vitest/vitest.mjs run --no-file-parallelism "$@"
    ;;
  check) exec node --import tsx bench/gpu/check.ts "$@" ;;
  bench-gpu) exec node --import tsx bench/gpu/bench.ts --tokenizer "$(echo "$PWD"/tokenizer/*)" "$@" ;;
  bench) exec node dist/cli/main.js bench "$@" ;;
  node) exec node "$@" ;;
  *)
    echo "usage: run check [FLAGS] | bench-gpu [FLAGS] | test [FILES] | bench ARGS | node ARGS" >&2
    exit 2
    ;;
esac
