#!/usr/bin/env bash
# Copy the headers to c-tests/abi as this release's record, unless its tag says that it is out.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
(($# == 0)) || die "usage: ./dev freeze"

version=$(crate_version)
release=${version%.*}
frozen=c-tests/abi/$release/include
need_commands git
if [[ -e $frozen && -n $(git tag --list "v$release.*") ]]; then
  die "$release has a tag, so $frozen never changes; raise the minor version in Cargo.toml"
fi

rm -rf "$frozen"
mkdir -p "$frozen"
cp -R include/gpulease "$frozen"
say "copied the headers to $frozen"
