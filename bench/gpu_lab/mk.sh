cd /tmp/gw
c++ -O1 -std=c++23 -Ibench -Iinclude -Ikernels -isystem /usr/local/cuda/include -pthread -DSTEMK_WITH_CUDA=1 -DSTEMK_COMPILED=1 /work/main/.gpu/lab.cpp -o /work/main/.gpu/bin/lab -s -static-libstdc++ -static-libgcc /tmp/gb/bench/libworkloads.a /tmp/gb/libstemk.a 2>&1 | grep -E 'error|warning|undefined' | head
