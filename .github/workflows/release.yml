# Pushing a tag such as v0.1.0 builds the binaries, tests each, and drafts a release with their checksums.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # A name ends in what `uname -sm` prints there.
        include:
          - { runner: ubuntu-24.04, name: steadyclaw-Linux-x86_64 }
          - { runner: ubuntu-24.04-arm, name: steadyclaw-Linux-aarch64 }
          - { runner: macos-15, name: steadyclaw-Darwin-arm64 }
          - { runner: macos-15-intel, name: steadyclaw-Darwin-x86_64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      NAME: ${{ matrix.name }}
      # scripts/hot-functions.txt was written with this version.
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build for Linux
        if: runner.os == 'Linux'
        run: |
          binary=$(scripts/build-static)
          cp "$binary" steadyclaw
      - name: Build for macOS
        if: runner.os == 'macOS'
        run: |
          cargo build --locked --release
          cp target/release/steadyclaw .
      - name: See that it starts, and has the tag's version
        run: |
          version=$(./steadyclaw --version)
          [ "$GITHUB_REF_TYPE" != tag ] || [ "$version" = "steadyclaw ${GITHUB_REF_NAME#v}" ]
      - name: Run the end-to-end tests on it
        if: runner.os == 'Linux'
        run: STEADYCLAW_BINARY=$PWD/steadyclaw cargo test --locked --test e2e
      - run: tar -czf "$NAME.tar.gz" steadyclaw LICENSE README.md config.example.toml docs
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ matrix.name }}.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum steadyclaw-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes steadyclaw-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
