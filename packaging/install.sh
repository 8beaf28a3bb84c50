#!/bin/sh
# Installs backroom as ~/.local/bin/backroom. It needs no root, and changes no other file.
#
# BACKROOM_RELEASE_URL names the folder that has the release's files, such as file:///home/me/release. Without it, they
# come from the address at which this script was published, or else from the folder that this script is in.
set -eu

published_url=''

fail() {
  printf 'install.sh: %s\n' "$1" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

choose_archive() {
  system=$(uname -sm)
  # A shell under Rosetta takes the Mac for an Intel one.
  if [ "$system" = 'Darwin x86_64' ] && [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ]; then
    system='Darwin arm64'
  fi
  case $system in
    'Linux x86_64') archive=backroom-x86_64-unknown-linux-musl.tar.gz ;;
    'Linux aarch64' | 'Linux arm64') archive=backroom-aarch64-unknown-linux-musl.tar.gz ;;
    'Darwin arm64') archive=backroom-aarch64-apple-darwin.tar.gz ;;
    *) fail "no release has a program for $system. Build one from the repository with \`cargo install\`." ;;
  esac
}

choose_source() {
  source=${BACKROOM_RELEASE_URL:-$published_url}
  if [ -z "$source" ]; then
    [ -f "$0" ] || fail 'set BACKROOM_RELEASE_URL to the folder that has the release.'
    source=$(dirname "$0")
  fi
  source=${source%/}
}

# fetch NAME: puts a file of the release in the scratch folder.
fetch() {
  case $source in
    *://*)
      has curl || fail 'curl is missing. Install it, and try again.'
      curl --fail --silent --show-error --location --globoff --connect-timeout 20 --speed-limit 1 --speed-time 60 \
        --output "$scratch/$1" --url "$(printf '%s' "$source/$1" | sed 's/ /%20/g')"
      ;;
    *) cp -- "$source/$1" "$scratch/$1" ;;
  esac || fail "cannot get $source/$1. Check the connection, and that this release has been published."
}

check_sum() {
  expected=$(awk -v name="$archive" '{ sub(/\r$/, "") } $2 == name || $2 == "*" name { print $1 }' "$scratch/SHA256SUMS")
  [ -n "$expected" ] || fail "SHA256SUMS does not list $archive. Try again, or use another release."
  if has sha256sum; then found=$(sha256sum <"$scratch/$archive"); else found=$(shasum -a 256 <"$scratch/$archive"); fi
  [ "${found%% *}" = "$expected" ] || fail "$archive is damaged: its sum differs from that in SHA256SUMS. Try again."
}

main() {
  [ $# = 0 ] || fail 'it takes no arguments.'
  [ -n "${HOME:-}" ] || fail 'HOME is not set.'
  folder=$HOME/.local/bin
  choose_archive
  choose_source
  scratch='' staged=''
  trap 'rm -rf "$scratch" "$staged"' EXIT
  trap 'exit 1' HUP INT TERM
  scratch=$(mktemp -d) || fail 'cannot make a temporary folder. Set TMPDIR to one that you can write to.'

  echo "Downloading $archive"
  fetch SHA256SUMS
  fetch "$archive"
  echo 'Checking its sum'
  check_sum

  # A rename within one folder replaces the program in one step, also while it runs.
  [ ! -d "$folder/backroom" ] || fail "$folder/backroom is a folder. Move it away, and try again."
  unwritable="cannot write in $folder. Make it yours and free some space, and try again."
  { mkdir -p "$folder" && staged=$(mktemp -d "$folder/.backroom.XXXXXX"); } || fail "$unwritable"
  tar -xzof "$scratch/$archive" -C "$staged" backroom || fail "$unwritable"
  version=$("$staged/backroom" version </dev/null) ||
    fail "the program does not run on this system. Build one from the repository with \`cargo install\`."
  mv -f "$staged/backroom" "$folder/backroom" || fail "$unwritable"

  printf 'Installed %s as %s\n' "$version" "$folder/backroom"
  first=$(command -v backroom || true)
  if [ -z "$first" ]; then
    printf 'Add %s to your PATH.\n' "$folder"
  elif ! cmp -s "$first" "$folder/backroom"; then
    printf 'Another backroom comes first on your PATH: %s. Remove it.\n' "$first"
  fi
  echo "Next, \`backroom connect\` lists your agents' background work, and \`backroom demo\` gives a tour."
}

# The braces keep a script whose download was cut from running in part.
{ main "$@"; }
