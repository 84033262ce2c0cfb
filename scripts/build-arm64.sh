#!/usr/bin/env bash
# Cross-compiles the CPU addon for Linux on arm64, from binding.gyp.
#
#   scripts/build-arm64.sh OUT.node
#
# It needs g++-aarch64-linux-gnu, make and Python 3. It builds in build-arm64/, incrementally.
set -euo pipefail
(($# == 1)) || { echo "Usage: $0 OUT.node" >&2; exit 2; }
export CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++
command -v "$CXX" >/dev/null || { echo "$CXX was not found. Install g++-aarch64-linux-gnu." >&2; exit 1; }
out=$(realpath --canonicalize-missing -- "$1")

# node-gyp always writes to ./build, so it runs in a folder of links.
cd "$(dirname "$0")/.."
mkdir -p build-arm64
cd build-arm64
ln -sf ../binding.gyp ../native .

# N-API's headers are the same for every processor, so those of the running Node spare a download.
prefix=$(node -p 'path.resolve(fs.realpathSync(process.execPath), "../..")')
headers=()
[[ ! -f $prefix/include/node/node_api.h ]] || headers=(--nodedir="$prefix")
node "$(node -p 'require.resolve("node-gyp/bin/node-gyp.js")')" configure build \
  --arch=arm64 --jobs "${JOBS:-$(nproc)}" --loglevel=error "${headers[@]}" >&2
install -D build/Release/clm_cpu.node "$out"
