#!/bin/sh
# sanitize.sh TOOL PROGRAM [CASES [FIRST]]: the engine's property tests under one of compute-sanitizer's tools.
tool=$1 program=$2
shift 2

"$program" gpu 1 >/dev/null || exit
if ! command -v compute-sanitizer >/dev/null; then
    echo "compute-sanitizer is not installed"
    exit 77
fi
exec compute-sanitizer --tool "$tool" --error-exitcode 1 "$program" gpu "$@"
