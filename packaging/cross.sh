# shellcheck shell=bash
# Builds for other systems on Linux, with no SDK of theirs. Source it from the repository's root. It installs its tools
# under ~/.cache/backroom-ci: Rust from conda-forge, and zig, which compiles C and links, from PyPI.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/backroom-ci

# conda NAME PROGRAM PACKAGE...: installs the packages under $tools/NAME, unless PROGRAM is there.
conda() { [ -x "$tools/$1/bin/$2" ] || micromamba create -q -y -p "$tools/$1" -c conda-forge "${@:3}"; }

install_cross_tools() {
  conda rust cargo rust=1.96.0 rust-src=1.96.0 rust-std-aarch64-apple-darwin=1.96.0
  if [ ! -x "$tools/zig/bin/cargo-zigbuild" ]; then
    conda zig python python=3.12 pip
    "$tools/zig/bin/python" -m pip install -q --root-user-action=ignore ziglang==0.17.1 cargo-zigbuild==0.24.1
  fi
}

# zig lacks the two frameworks that the `notify` crate uses, so the linker gets a list of their symbols. If a new version
# of that crate needs another, the linker names it.
describe_framework() {
  local name=$1 prefix=$2 folder=target/cross/frameworks/$1.framework
  mkdir -p "$folder"
  cat >"$folder/$name.tbd" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /System/Library/Frameworks/$name.framework/Versions/A/$name
exports:
  - targets: [ arm64-macos ]
    symbols: [ $(grep -E "^_$prefix" packaging/macos-framework-symbols | paste -sd,) ]
...
END
}

# cross_build TARGET PROFILE: builds the program in target/cross/TARGET.
cross_build() (
  # The messages of panics name source files, and must not name this machine's folders.
  flags=("--remap-path-prefix=$HOME=~" -Dwarnings)
  options=(--locked --target "$1" --profile "$2" --target-dir target/cross)
  case $1 in
    *-apple-darwin)
      describe_framework CoreFoundation 'k?CF'
      describe_framework CoreServices FSEvent
      flags+=("-Lframework=$PWD/target/cross/frameworks")
      export MACOSX_DEPLOYMENT_TARGET=11.0
      ;;
    *-linux-musl)
      # conda-forge has no standard library for musl, so it is built from source, against zig's musl.
      flags+=(-Clink-self-contained=no)
      options+=(-Zbuild-std)
      export RUSTC_BOOTSTRAP=1
      ;;
  esac
  encoded=$(IFS=$'\x1f' && echo "${flags[*]}")
  env PATH="$tools/rust/bin:$tools/zig/bin:$PATH" CARGO_ENCODED_RUSTFLAGS="$encoded" cargo-zigbuild build "${options[@]}"
)
