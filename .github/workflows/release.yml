name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Check that the tag has the crate's version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: BACKROOM_REPOSITORY="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" scripts/release release
      - name: Test the static program, whose C library differs from the debug build's
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          BACKROOM_BIN="$PWD/target/cross/x86_64-unknown-linux-musl/dist/backroom" cargo test --locked --test it
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: release

  try:
    needs: build
    strategy:
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: BACKROOM_RELEASE_URL="file://$PWD" sh install.sh
      - run: ~/.local/bin/backroom doctor --no-agent

  attach:
    needs: [test, try]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz SHA256SUMS install.sh npm/*.tgz
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

  npm:
    # Set this variable once the four packages name this workflow as their trusted publisher.
    if: vars.PUBLISH_TO_NPM == 'true'
    needs: attach
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: actions/download-artifact@v5
        with:
          name: release
      - name: Publish the programs, and then the package that depends on them
        run: for package in ./npm/backroom-cli-[a-z]*.tgz ./npm/backroom-cli-[0-9]*.tgz; do npm publish "$package"; done
