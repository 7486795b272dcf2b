name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    # The tests make namespaces and run Podman as root, and the cluster is built from Debian 12.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --tmpfs /tmp:exec,mode=1777
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests/promises runs the release from the history.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run
