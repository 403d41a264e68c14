#!/usr/bin/env bash
# Trains a convolutional machine on Fashion-MNIST twice, the second time with a crash on the way, and compares the
# models. `./dev demo` runs this with the programs that it built.
set -euo pipefail

data=/usr/share/datasets/fashion-mnist
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
ln -s "$data/train-images-idx3-ubyte.gz" images.gz
ln -s "$data/train-labels-idx1-ubyte.gz" labels.gz
ln -s "$data/t10k-images-idx3-ubyte.gz" test-images.gz
ln -s "$data/t10k-labels-idx1-ubyte.gz" test-labels.gz

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

train=(
    tmctl train images.gz --labels labels.gz --test test-images.gz --test-labels test-labels.gz --local
    --booleanize adaptive --patch 10x10 --clauses 100 -T 125 -s 10 --max-weight 255 --epochs 4
)

echo "First, an undisturbed run on 60,000 pictures of clothes."
show "${train[@]}" -o calm.tm

printf '\nNow the same run, but in epoch 3 the worker stores through a bad pointer and dies.\n'
show "${train[@]}" --checkpoint-every 0.1 --inject illegal-address@3 -o crashed.tm

show cmp calm.tm crashed.tm
echo "The job went on from its checkpoint, and the two models are the same, byte for byte."
