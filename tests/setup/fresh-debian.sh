# shellcheck shell=bash

# try_in_fresh_debian PACKAGES: follows docs/install.md in a new system under systemd, upgrades and purges the Debian package, and
# then follows it with the tarball.
# The system has a network of its own, so its port is no one else's.
try_in_fresh_debian() (
  local root=${work:?}/debian
  { has debootstrap && has systemd-nspawn; } || apt_install debootstrap systemd-container
  debootstrap --variant=minbase --include=systemd,dbus,sudo,curl,sqlite3,ca-certificates bookworm "$root" >/dev/null
  cp "$1"/feedweir_*.deb "$1"/feedweir-*-linux.tar.gz docs/install.md tests/setup/as-debian-admin "$root/root"
  printf '%s\n' '[Unit]' Wants=dbus.service After=dbus.service SuccessAction=exit FailureAction=exit '[Service]' Type=oneshot ExecStart=/root/as-debian-admin \
    StandardOutput=file:/root/trial.log >"$root/etc/systemd/system/trial.service"
  timeout 900 systemd-nspawn --quiet --register=no --keep-unit --private-network --console=passive --directory "$root" \
    --boot -- --unit=trial.service >"$root/root/boot.log" 2>&1 || true
  grep -q '^All went well' "$root/root/trial.log" || { cat "$root"/root/*.log; exit 1; }
  echo "packaging: the Debian package was installed, run under systemd, upgraded and purged, and the tarball ran there too"
)
