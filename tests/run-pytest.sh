#!/bin/sh
# Runs the Python tests for ctest, with the tools that ./dev installed or else the system's. Status 77 means skipped.
for python in "${XDG_CACHE_HOME:-$HOME/.cache}/tmd-dev/venv/bin/python" python3 /usr/bin/python3; do
    if "$python" -c 'import numpy, pytest, safetensors' 2>/dev/null; then
        exec "$python" -m pytest --quiet "$@"
    fi
done
echo "skipped: no Python here has pytest, NumPy and safetensors; ./dev setup installs them"
exit 77
