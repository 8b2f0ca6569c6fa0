# Installs tools for the stages, into a cache outside the checkout. Source it.

CACHE=${TIDEGATE_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tidegate-ci}
mkdir -p "$CACHE"

# conda_tool NAME SPEC: installs SPEC from conda-forge under $CACHE/NAME, unless it is there.
conda_tool() {
  [ -f "$CACHE/$1/.installed" ] && return
  if ! command -v micromamba >/dev/null; then
    echo "$2 is needed: install it, or install micromamba to have it fetched" >&2
    return 1
  fi
  rm -rf "${CACHE:?}/$1"
  flock "$CACHE/conda.lock" micromamba create --quiet --yes --prefix "$CACHE/$1" --channel conda-forge "$2" >&2
  touch "$CACHE/$1/.installed"
}

# apt_install PACKAGE: installs a Debian package on the machine, through sudo unless this is root.
apt_install() {
  local root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" -eq 0 ] || root=(sudo "${root[@]}")
  # Two stages can run at once.
  flock "$CACHE/apt.lock" "${root[@]}" apt-get update --quiet
  flock "$CACHE/apt.lock" "${root[@]}" apt-get install --quiet --yes --no-install-recommends "$1"
}

# rustup_add KIND NAME: asks rustup, and remembers for a day if it could not deliver.
rustup_add() {
  [ -z "$(find "$CACHE/rustup-failed" -mtime 0 2>/dev/null)" ] || return 1
  timeout 45 rustup "$1" add "$2" >/dev/null 2>&1 && return
  touch "$CACHE/rustup-failed"
  return 1
}

# Lets -Zbuild-std work on a stable compiler.
use_rust_src() {
  export RUSTC_BOOTSTRAP=1
  [ -d "$(rustc --print sysroot)/lib/rustlib/src/rust/library" ] && return
  rustup_add component rust-src && return
  local version
  version=$(rustc --version | cut -d' ' -f2)
  conda_tool "rust-src-$version" "rust-src=$version"
  export __CARGO_TESTS_ONLY_SRC_ROOT="$CACHE/rust-src-$version/lib/rustlib/src/rust/library"
}

# cargo_for TARGET CRATES COMMAND [ARG...]: runs cargo for another target. If its standard library
# cannot be installed, CRATES (such as `core` or `std`) are built from source.
cargo_for() {
  local target=$1 crates=$2 command=$3
  if [ -d "$(rustc --print sysroot)/lib/rustlib/$target" ] || rustup_add target "$target"; then
    cargo "$command" --target "$target" "${@:4}"
  else
    (use_rust_src && cargo "$command" "-Zbuild-std=$crates" --target "$target" "${@:4}")
  fi
}

# need_postgres: makes sure that tests can start a PostgreSQL server of their own.
need_postgres() {
  if [ -z "${PG_BIN:-}" ] && ! command -v initdb >/dev/null && ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    if command -v apt-get >/dev/null; then
      apt_install postgresql
    else
      conda_tool postgresql postgresql
      export PG_BIN=$CACHE/postgresql/bin
    fi
  fi
  # The library follows libpq's variables, and so does psql.
  for variable in ${!PG@}; do
    [ "$variable" = PG_BIN ] || unset "$variable"
  done
}
