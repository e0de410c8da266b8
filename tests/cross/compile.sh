#!/usr/bin/env bash
# Compiles the engine, the tools and the examples for systems that cannot run here.
# Usage: compile.sh PYTHON_THAT_HAS_ZIGLANG ONNX_RUNTIME_HEADERS [TARGET...]
set -euo pipefail
python=$1 onnxruntime=$2
shift 2
[ $# -gt 0 ] || set -- aarch64-macos.14.0 x86_64-macos.14.0 arm-linux-gnueabihf x86_64-windows-gnu
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Of this system's headers, only those of portable libraries.
ln -s /usr/include/{CLI,benchmark,nlohmann,eigen3/Eigen} /usr/include/*-linux-gnu/lib{avcodec,avformat,avutil,swresample} "$work"
flags=(-std=c++23 -O0 -g0 -fno-sanitize=undefined -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror
  -Iinclude -Ikernels -Ibench -isystem "$work" -isystem "$onnxruntime"
  -DSTEMK_{COMPILED,WITH_EIGEN,WITH_BLAS,WITH_ORT}'=1' -DSTEMK_{LAYERS_DIR,MIN_TIME}'=""'
  -include tests/cross/like_msvc.h)

for target in "$@"; do
  echo "compiling for $target"
  printf '%s\n' src/*.cpp tools/*.cpp examples/*.cpp examples/*/*.cpp bench/*.cpp |
    ZIG_LOCAL_CACHE_DIR=$work/cache xargs -P"$(nproc)" -I{} \
      "$python" -m ziglang c++ -target "$target" "${flags[@]}" -c {} -o "$work/object.o"
done
