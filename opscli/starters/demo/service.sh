#!/bin/sh
# The demo's service manager. It runs the deployed release or, before any deploy, the first.

running() {
  [ -s demo/api.pid ] && ps -o stat= -o args= -p "$(cat demo/api.pid)" | grep -q '^ *[^Z ].*app\.py'
}

case $1 in
  start)
    running && exit
    release=demo/srv/current
    [ -d "$release" ] || release=demo/v1
    nohup "$2" -I "$release/app.py" "$3" shop.db </dev/null >>demo/api.log 2>&1 &
    echo $! >demo/api.pid
    ;;
  stop)
    running && kill "$(cat demo/api.pid)"
    while running; do sleep 0.1; done
    rm -f demo/api.pid
    ;;
  status) running ;;
esac
