# The suite on each system that users have. This has been checked with actionlint, but has not run.
name: suite

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: ubuntu-24.04, compiler: gxx=16}
          - {system: ubuntu-24.04-arm, compiler: gxx=16}
          - {system: macos-15, options: -Dblas=enabled}
          - {system: windows-2025, options: --vsenv}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: stemk
          create-args: meson ninja ${{ matrix.compiler }}
      - name: Configure
        run: meson setup build --auto-features=disabled -Dtests=enabled ${{ matrix.options }}
      - name: Test
        run: meson test -C build suite
