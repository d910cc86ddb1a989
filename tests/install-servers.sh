#!/bin/sh
# Installs the real programs that the tests start, and any further Debian packages that are named.
set -eu
cache="$HOME/.cache/opscli-tests"
installed=/var/tmp/opscli-tests # which the accounts that run the servers can enter

packages="busybox chromium curl dbus fish git gnome-keyring haproxy mariadb-server monitoring-plugins-basic
  nginx-light openssh-client openssh-server openssl pgbouncer postgresql procps sudo supervisor tcsh zsh $*"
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

# Debian has no MySQL, and one release of the rest. A missing server fails its tests, never skips them.
from_conda_forge() { # FOLDER PROGRAM SPEC...
  folder="$installed/$1" program="$2"
  shift 2
  [ ! -x "$folder/bin/$program" ] || return 0
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "$* comes from conda-forge. Install micromamba, and run this again." >&2
    exit 1
  }
  "$installer" create --yes --quiet --prefix "$folder" --channel conda-forge "$@"
}
from_conda_forge mysql mysqld mysql-server=9
from_conda_forge mysql-8.0 mysqld mysql-server=8.0.33
from_conda_forge postgresql-13 postgres postgresql=13
from_conda_forge postgresql-18 postgres postgresql=18 postgis pgvector
from_conda_forge kubernetes kube-apiserver kubernetes-server=1.34 kubernetes-client=1.34 etcd
[ -z "${WITH_COMPOSE:-}" ] || from_conda_forge compose docker-compose docker-compose=5
from_conda_forge python-3.14 python python=3.14

if [ ! -x "$cache/codex/node_modules/.bin/codex" ]; then
  mkdir -p "$cache/codex"
  npm install --silent --prefix "$cache/codex" @openai/codex
fi

if [ ! -d "$cache/oidc/node_modules/oidc-provider" ]; then
  mkdir -p "$cache/oidc"
  npm install --silent --prefix "$cache/oidc" oidc-provider@9
fi
