#!/bin/sh
# The tour that `make demo` gives, in a temporary folder. It stops if a step exits otherwise.
set -u
folder=$(mktemp -d)
export XDG_STATE_HOME="$folder/state" OPSCLI_BROKER=off
unset OPSCLI_CONFIG
mkdir "$folder/shop" && cd "$folder/shop" || exit
trap 'sh demo/service.sh stop; cd /; rm -rf "$folder"' EXIT

say() { printf '\n# %s\n' "$1"; }

# step EXPECTED_EXIT COMMAND_LINE
step() {
  printf '\n$ %s\n' "$2"
  eval "$2 --format table" 2>&1
  status=$?
  [ "$status" = "$1" ] || { echo "That exited $status, not $1."; exit 1; }
}

fix="\"UPDATE orders SET status = 'open' WHERE status = 'stuck'\""
opscli --write init --demo >/dev/null || exit

say "A read, a refusal, a dry run and a write"
step 0 "opscli db query 'SELECT id, status, total FROM orders'"
step 3 "opscli db query $fix"
step 0 "opscli db query --dry-run $fix"
step 0 "opscli --write db query --env dev --expect-rows 2 $fix"

say "A good deploy, and a bad one that turns itself back"
step 0 "opscli --write deploy run --env dev api --artifact demo/v1"
step 1 "opscli --write deploy run --env dev api --artifact demo/v2-broken"

say "An outage: the database goes missing, and the service dies"
mv shop.db shop.db.away && kill "$(cat demo/api.pid)"
step 1 "opscli health"

say "Its repair: the file is put back, and the service restarted"
mv shop.db.away shop.db
step 0 "opscli --write services restart --env dev api"
step 0 "opscli health"

say "Who did what"
step 0 "opscli audit list --writes"
