# shellcheck shell=bash
# The ways to get something that is missing: Debian's packages, and downloads kept in $CACHE.
# Each is safe to call from several processes at once, and does nothing the second time.

have() { command -v "$1" >/dev/null; }

may_install() { [[ ${GPULEASE_NO_INSTALL:-0} == 0 ]]; }

# installing COMMAND...: runs a command that installs something, or prints it if that is forbidden.
installing() {
  may_install || die "GPULEASE_NO_INSTALL is set. Unset it, or run: ${*@Q}"
  quietly "$@"
}

# retrying COMMAND...: downloads fail now and then, so the command has three tries.
retrying() {
  local pause
  for pause in 2 10; do
    "$@" && return
    say "trying again in $pause s"
    sleep "$pause"
  done
  "$@"
}

# with_lock NAME COMMAND...
with_lock() {
  mkdir -p "$CACHE/locks"
  (
    flock 9
    "${@:2}"
  ) 9>"$CACHE/locks/$1"
}

# try_packages PACKAGE...: installs the Debian packages that are missing. Where it may not, it
# prints the command and fails.
try_packages() {
  local package missing=() sudo=
  if ! have dpkg-query; then
    say "this system has no dpkg; going on as if it had the equivalents of: $*"
    return 0
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  say "missing Debian packages: ${missing[*]}"
  ((EUID == 0)) || sudo='sudo '
  if ! may_install || ! can_be_root; then
    say "cannot install them from here. Run:"
    echo "  ${sudo}apt-get update && ${sudo}apt-get install -y --no-install-recommends ${missing[*]}" >&2
    return 1
  fi
  say "installing them"
  with_lock apt retrying apt_install "${missing[@]}"
}

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o Acquire::Retries=3)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  # The packages may well come from another source than one that cannot be updated.
  quietly "${apt[@]}" update || true
  quietly "${apt[@]}" install -y -o DPkg::Lock::Timeout=600 --no-install-recommends "$@"
}

can_be_root() {
  ((EUID == 0)) && return 0
  have sudo || return 1
  sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }
}

# need_packages PACKAGE...: as try_packages, but ends the script if they cannot be had.
need_packages() { try_packages "$@" || exit 1; }

# need_commands COMMAND[:PACKAGE]...: installs a command's package only if it is not on PATH.
need_commands() {
  local entry packages=()
  for entry; do
    have "${entry%%:*}" || packages+=("${entry#*:}")
  done
  ((${#packages[@]} == 0)) || need_packages "${packages[@]}"
  for entry; do
    have "${entry%%:*}" || die "${entry%%:*} is not on PATH; install it (in Debian: ${entry#*:})"
  done
}

# cached NAME FILL ARGUMENT...: makes sure that `FILL $CACHE/NAME ARGUMENT...` has succeeded with
# these arguments. FILL returns its own failure: a caller's `if` switches `set -e` off.
cached() { with_lock "$1" fill_cache "$@"; }

fill_cache() {
  local folder=$CACHE/$1 recipe=${*:2}
  [[ -f $folder/.recipe && $(<"$folder/.recipe") == "$recipe" ]] && return 0
  say "missing: $1; installing ${*:3} in $folder"
  retrying fill_afresh "$2" "$folder" "${@:3}" || return
  echo "$recipe" >"$folder/.recipe"
}

fill_afresh() { rm -rf "$2" && "$@"; }

need_python() {
  python3 -c 'import ensurepip, venv' 2>/dev/null || need_packages python3 python3-venv
}

# need_venv NAME REQUIREMENT...: a Python environment at $CACHE/NAME.
need_venv() {
  need_python
  cached "$1" fill_venv "${@:2}"
}

fill_venv() {
  python3 -m venv "$1" && installing "$1/bin/pip" install --no-compile "${@:2}"
}

# need_conda NAME SPEC...: conda-forge's packages at $CACHE/NAME. A spec may be --no-deps.
need_conda() { cached "$1" fill_conda "${@:2}"; }

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

have_conda() { conda_client >/dev/null; }

fill_conda() {
  local client
  client=$(conda_client) || die "${*:2} comes from conda-forge; put micromamba, mamba or conda on PATH"
  CONDA_PKGS_DIRS=$CACHE/conda-packages with_lock conda \
    installing "$client" create -y -p "$1" --override-channels -c conda-forge "${@:2}"
}

# need_crate NAME VERSION: a program from crates.io, put on PATH. Unoptimised, it builds in a
# third of the time.
need_crate() {
  need_rust
  cached "$1-$2" fill_crate "$1@$2"
  PATH=$CACHE/$1-$2/bin:$PATH
}

fill_crate() {
  installing env -u CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=0 \
    cargo install --locked --debug --root "$1" "$2"
}
