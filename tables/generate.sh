#!/usr/bin/env bash
# Rebuilds tables/vendor from a kernel source tree.
#
#   tables/generate.sh KERNEL_TREE RELEASE      as in: tables/generate.sh ~/linux 7.3
set -euo pipefail
[ $# = 2 ] || { sed -n '2,4s/^# \?//p' "$0" >&2; exit 2; }
source=$(realpath "$1")/tools/perf/pmu-events/arch
cd "$(dirname "$0")/.."
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
cargo run --quiet -- tables generate "$source" "$2" "$fresh/vendor"
rm -rf tables/vendor
mv "$fresh/vendor" tables/vendor
