# Builds the packages for both processors. It publishes nothing: they are the run's artifacts.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  licences:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check licenses bans

  package:
    needs: licences
    strategy:
      matrix:
        include:
          - { processor: x86_64, runner: ubuntu-24.04 }
          - { processor: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: deploy/package "$RUNNER_TEMP/packages"
      # Only root can try the image, and the Debian package under systemd.
      - run: sudo apt-get install -y debian-archive-keyring
      - run: sudo FEEDWEIR_TEST_LONG=1 tests/setup/try-packages "$RUNNER_TEMP/packages"
      - uses: actions/upload-artifact@v4
        with:
          name: feedweir-${{ matrix.processor }}
          path: ${{ runner.temp }}/packages
          if-no-files-found: error
