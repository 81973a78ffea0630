# shellcheck shell=bash
# Throwaway servers in "$scratch", with passwords and TLS, on free loopback ports. Their own time
# zones are far from UTC on purpose.

server_pids=()
# The benchmarks put their own in place of these.
postgres_options=(-c fsync=off -c max_connections=300 -c ssl=on)
mysql_options=(--innodb-flush-log-at-trx-commit=0)

free_port() {
  python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# The servers refuse to run as root.
unprivileged=()
[ "$(id -u)" != 0 ] || unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)

# wait_for LOG COMMAND...
wait_for() {
  local log=$1
  shift
  for _ in $(seq 600); do
    ! "$@" >/dev/null 2>&1 || return 0
    kill -0 "${server_pids[-1]}" 2>/dev/null || break
    sleep 0.1
  done
  give_up "a server did not start:" "$(cat "$log")"
}

make_certificates() {
  local key=(-newkey rsa:2048 -nodes -days 2)
  openssl req -x509 "${key[@]}" -subj "/CN=feedweir tests" -keyout ca.key -out ca.pem
  openssl req -x509 "${key[@]}" -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
    -addext "subjectAltName=DNS:localhost,IP:127.0.0.1" -addext basicConstraints=CA:FALSE
  chmod 600 server.key
  export FEEDWEIR_TEST_CA=$PWD/ca.pem
}

start_postgres() {
  local port
  port=$(free_port)
  "${unprivileged[@]}" initdb -D postgres -U feedweir --pwfile=password -A scram-sha-256 -E UTF8 --no-locale -N >postgres.log
  "${unprivileged[@]}" postgres -D postgres -p "$port" -h 127.0.0.1 -k "$PWD" "${postgres_options[@]}" -c timezone=America/Lima \
    -c ssl_cert_file="$PWD/server.pem" -c ssl_key_file="$PWD/server.key" >>postgres.log 2>&1 &
  server_pids+=($!)
  wait_for postgres.log pg_isready -h 127.0.0.1 -p "$port" -U feedweir
  export FEEDWEIR_TEST_POSTGRES=postgres://feedweir:$password@127.0.0.1:$port/postgres
}

start_mysql() {
  local port server
  port=$(free_port)
  local common=(--no-defaults --datadir="$PWD/mysql" "${mysql_options[@]}")
  if [ "$mysql_flavour" != mariadb ]; then
    # It may lie in a home folder that no one else can enter, so it runs as whoever this is.
    server=("$tools/$mysql_flavour/bin/mysqld" "${common[@]}" --user="$(id -un)" --loose-mysqlx=off
      --lc-messages-dir="$tools/$mysql_flavour/share/mysql" --log-bin-trust-function-creators)
    "${server[@]}" --initialize-insecure >mysql.log 2>&1
  else
    server=("${unprivileged[@]}" mariadbd "${common[@]}")
    "${unprivileged[@]}" mariadb-install-db "${common[@]}" --skip-test-db --auth-root-authentication-method=normal >mysql.log 2>&1
  fi
  "${server[@]}" --port="$port" --bind-address=127.0.0.1 --socket="$PWD/mysql.sock" --default-time-zone=-05:00 \
    --max-allowed-packet=128M --ssl-cert="$PWD/server.pem" --ssl-key="$PWD/server.key" >>mysql.log 2>&1 &
  server_pids+=($!)
  wait_for mysql.log mariadb --no-defaults -S "$PWD/mysql.sock" -u root \
    -e "create user feedweir identified by '$password'; grant all on *.* to feedweir with grant option"
  export FEEDWEIR_TEST_MYSQL=mysql://feedweir:$password@127.0.0.1:$port/mysql
}

start_servers() {
  chmod 711 "$scratch"
  mkdir "$scratch/servers"
  pushd "$scratch/servers" >/dev/null || exit
  password=$(openssl rand -hex 12)
  echo "$password" >password
  make_certificates 2>openssl.log
  [ "$(id -u)" != 0 ] || chown -R nobody .
  start_postgres
  start_mysql
  popd >/dev/null || exit
}

stop_servers() {
  [ ${#server_pids[@]} -gt 0 ] || return 0
  kill "${server_pids[@]}" 2>/dev/null || true
  wait "${server_pids[@]}" || true
  server_pids=()
}
