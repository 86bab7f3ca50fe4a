#!/usr/bin/env bash
# Copy the headers to c-tests/abi as this release's record. --replace refreshes one that is not out.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
[[ $# == 0 || $* == --replace ]] || die "usage: ./dev freeze [--replace]"

version=$(crate_version)
release=${version%.*}
frozen=c-tests/abi/$release/include
if [[ -e $frozen && $* != --replace ]]; then
  die "$release is frozen. Raise the minor version in Cargo.toml or, if $release is not out yet, give --replace"
fi

rm -rf "$frozen"
mkdir -p "$frozen"
cp -R include/gpulease "$frozen"
say "copied the headers to $frozen"
