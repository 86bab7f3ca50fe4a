#!/usr/bin/env bash
# Copy the headers to c-tests/abi as a release's record. --replace redoes one that is not yet out.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

version=$(crate_version)
frozen=c-tests/abi/${version%.*}/include
case $* in
  '') [[ ! -e $frozen ]] || die "$frozen exists, and a released copy never changes; see ./dev help" ;;
  --replace) rm -rf "$frozen" ;;
  *) die "usage: ./dev freeze [--replace]" ;;
esac
mkdir -p "$frozen"
cp -R include/gpulease "$frozen"
say "copied the headers to $frozen"
