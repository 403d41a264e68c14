#!/usr/bin/env bash
# Installs the Python package as its users do, from a wheel and from the repository's URL, each into an environment
# outside the checkout, and trains and predicts with each.
set -Eeuo pipefail
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "wheel.sh: failed at line $LINENO: $BASH_COMMAND" >&2' ERR

# The same flags and relative paths as CI's first build, so that ccache has every object.
export SKBUILD_BUILD_DIR=build-wheel CMAKE_ARGS="-DTM_WERROR=ON ${CMAKE_ARGS:-}"
export PIP_DISABLE_PIP_VERSION_CHECK=1
pip=("$checkout/dev" python -m pip --python "$work/env/bin/python")

try_installation() (
    mkdir "$work/home"
    cd "$work/home"
    printf 'a,b,answer\n0,0,same\n0,1,different\n1,0,different\n1,1,same\n' >xor.csv
    # Nothing is on PATH: the package has to find the programs that came with it, and start the user's own daemon.
    alone=(env -i PATH=/usr/bin:/bin HOME="$PWD" XDG_RUNTIME_DIR="$PWD" TMD_SYSTEM_SOCKET="$PWD/no-service")
    trap '"${alone[@]}" "$work/env/bin/tmctl" shutdown; rm -rf "$work/home"' EXIT
    "${alone[@]}" "$work/env/bin/python" - <<'END'
from tmclient import TsetlinClassifier

X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "different", "different", "same"]
assert TsetlinClassifier(clauses=20, T=10, s=3.9, epochs=100).fit(X, y).predict(X).tolist() == y
END
    "${alone[@]}" "$work/env/bin/tmctl" train xor.csv --clauses 20 -T 10 -s 3.9 --epochs 100 -o xor.tm --json | tail -n 1
    [[ $("${alone[@]}" "$work/env/bin/tmctl" predict xor.tm xor.csv | xargs) == "prediction same different different same" ]]
    if command -v nvcc >/dev/null && [[ $CMAKE_ARGS != *TM_CUDA=OFF* ]]; then
        grep -q libcuda.so "$work/env/bin/tm-worker"
    fi
)

./dev python -m venv --without-pip "$work/env"

echo "--- a wheel"
"${pip[@]}" wheel --quiet --no-deps --wheel-dir "$work/dist" "$checkout"
ls -l "$work/dist"
"${pip[@]}" install --quiet --no-compile "$work"/dist/tmclient-*.whl
try_installation
"${pip[@]}" uninstall --quiet --yes tmclient
[[ ! -e $work/env/bin/tmd ]]

echo "--- git+file://"
TMPDIR=$work CCACHE_BASEDIR=$work "${pip[@]}" install --quiet --no-compile "git+file://$checkout"
try_installation

echo "--- a missing library is named with its package"
PKG_CONFIG_LIBDIR=$work cmake -S . -B "$work/bare" -DTM_CUDA=OFF >"$work/bare.log" 2>&1 || true
grep 'apt install .*libuv1-dev' "$work/bare.log"
