name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  runtime:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        runtime: [tokio, smol, async-std]
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run runtime ${{ matrix.runtime }}

  stage:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        stage:
          - bare-metal
          - check
          - clients
          - clippy
          - deny
          - doc
          - examples
          - features
          - firmware
          - fmt
          - journal-sim
          - loom
          - msrv
          - package
          - platforms
          - postgres
          - syscalls
          - test
          - tsan
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
        with:
          components: clippy, rustfmt, rust-src
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.stage }}
      - run: .ci/run ${{ matrix.stage }}
