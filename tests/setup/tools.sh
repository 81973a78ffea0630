# shellcheck shell=bash
# Finds or installs what the tests need beyond Rust. System packages come from apt; the rest goes
# into "$tools", which can be deleted at any time.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/feedweir
tools=$cache/tools

source tests/setup/c.sh
source tests/setup/go.sh
source tests/setup/js.sh
source tests/setup/kafka.sh
source tests/setup/python.sh
source tests/setup/rust.sh

PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

has() { command -v "$1" >/dev/null; }

give_up() {
  printf '%s\n' "${@/#/$0: }" >&2
  exit 1
}

apt_install() {
  local sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  if ! has apt-get || { [ -n "$sudo" ] && ! sudo -n true 2>/dev/null && ! { [ -t 0 ] && has sudo; }; }; then
    give_up "some packages are missing, and cannot be installed from here. On Debian or Ubuntu:" \
      "  sudo apt-get install $*"
  fi
  echo "$0: installing with apt-get: $*"
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# conda_install FOLDER PACKAGE...
conda_install() {
  local folder=$tools/$1
  shift
  [ ! -e "$folder/complete" ] || return 0
  has micromamba || return 1
  echo "tests/run: installing from conda-forge into $folder: $*"
  rm -rf "$folder"
  micromamba create -y -q -p "$folder" -c conda-forge "$@" >/dev/null && touch "$folder/complete"
}

install_tools() {
  local missing=()
  has initdb && has postgres || missing+=(postgresql)
  has mariadbd && has mariadb-install-db || missing+=(mariadb-server-core)
  has mariadb || missing+=(mariadb-client-core)
  [ -x /usr/lib/rabbitmq/bin/rabbitmq-server ] || missing+=(rabbitmq-server)
  has nats-server || missing+=(nats-server)
  has chromium || missing+=(chromium)
  has promtool || missing+=(prometheus)
  has openssl || missing+=(openssl)
  has git || missing+=(git)
  has prlimit || missing+=(util-linux)
  has curl || missing+=(curl)
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  [ ${#missing[@]} -eq 0 ] || apt_install "${missing[@]}"

  case ${mysql_flavour:-} in
    mysql8) conda_install mysql8 mysql-server=8 ;;
    mysql5.7) conda_install mysql5.7 mysql=5.7 ;;
  esac || give_up "MySQL comes from conda-forge: install micromamba"
  install_python_packages
  install_c
  install_go
  install_js
  install_kafka
  install_python
  install_rust
  export FEEDWEIR_TEST_PLUGIN_PATH=$wasm_path
}

install_python_packages() {
  local venv=$tools/python list=tests/setup/requirements.txt
  if ! cmp -s "$list" "$venv/installed.txt"; then
    echo "tests/run: installing with pip into $venv: $(xargs <"$list")"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check -r "$list"
    cp "$list" "$venv/installed.txt"
  fi
  export FEEDWEIR_TEST_PYTHON=$venv/bin/python
}
