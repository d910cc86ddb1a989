#!/bin/sh
# Installs the real programs that the tests start, and any further Debian packages that are named.
set -eu
cache="$HOME/.cache/opscli-tests"

packages="busybox curl dbus fish git gnome-keyring haproxy mariadb-server monitoring-plugins-basic
  openssh-client openssh-server openssl pgbouncer postgresql procps sudo supervisor tcsh zsh $*"
command -v npm >/dev/null || packages="$packages npm"

if ! command -v apt-get >/dev/null; then
  echo "There is no apt-get here. The tests need the programs of these Debian packages:" $packages
else
  missing=""
  for package in $packages; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing="$missing $package"
  done
  if [ -n "$missing" ]; then
    [ "$(id -u)" = 0 ] && as_root=env || as_root="sudo env"
    $as_root apt-get update -qq
    $as_root DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
      -o Dpkg::Options::=--force-confold $missing >/dev/null
  fi
fi

# Debian has no MySQL. Without it the MySQL tests fail: a missing server is never skipped.
if [ ! -x "$cache/mysql/bin/mysqld" ]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "Real MySQL comes from conda-forge. Install micromamba, and run this again." >&2
    exit 1
  }
  "$installer" create --yes --quiet --prefix "$cache/mysql" --channel conda-forge mysql-server
fi

if [ ! -x "$cache/codex/node_modules/.bin/codex" ]; then
  mkdir -p "$cache/codex"
  npm install --silent --prefix "$cache/codex" @openai/codex
fi
