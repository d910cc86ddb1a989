"""The host's half of the lock, in POSIX shell. `lock.py` says what the lock promises.

A lock is a folder of three kinds of file:

claim.TOKEN           "SINCE VERSION LEASE JSON". Its mtime is the last renewal
won.TOKEN             that claim holds the lock
step.TOKEN.PID.BORN   a process that works under that claim, for as long as that process lives

Hosts have no common compare-and-swap, so everyone writes first and looks second. Of two claims,
at least one sees the other. A step writes its file and then looks for its claim, and a successor
removes the claim and then looks for steps, so at least one of them gives way. Only the host's
clock is read. A file counts even if it is empty, so a service on a full disk can be restarted.
"""

import shlex

_LOST = 75
LOST_MESSAGE = "the lock was taken over or removed"
RETRY = 76

# A process's start time, which tells it from a later one with its id. Empty once it has ended.
_BORN = """opscli_birth() {
  opscli_born=
  if [ -r /proc/self/stat ]; then
    { read -r opscli_stat <"/proc/$1/stat"; } 2>/dev/null || return 0
    set -- ${opscli_stat##*) }
    [ "$1" = Z ] || opscli_born=${20}
  else
    set -- $(TZ=UTC0 LC_ALL=C ps -o stat= -o lstart= -p "$1")
    case $1 in ''|Z*) ;; *) opscli_born=$3$4-$5-$6 ;; esac
  fi
}
"""

# Every script takes the folder as $1.
_FUNCTIONS = (
    _BORN
    + """folder=$1
case $folder in '~/'*) folder=$HOME/${folder#??} ;; /*) ;; *) folder=$PWD/$folder ;; esac
enter() { [ ! -L "$folder" ] && cd "$folder" 2>/dev/null; }
running() {
  rest=${1#step.*.}
  [ -f "$1" ] && opscli_birth "${rest%%.*}" && [ "$opscli_born" = "${rest#*.}" ]
}
steps() {
  busy=
  for step in step.*; do
    case $step in "step.$ours"-*) continue ;; esac
    running "$step" || continue
    read -r record <"$step" || record='1 0 {}'
    busy=1
    printf 'step %s %s\\n' "$step" "$record"
  done
}
examine() {
  [ -f "$1" ] || return
  renewed=$(stat -c %Y "$1" 2>/dev/null || stat -f %m "$1" 2>/dev/null) || return
  read -r since version lease record <"$1" || since= lease=
  case $since$lease in ''|*[!0-9]*) since=$renewed version=1 lease=30 record={} ;; esac
  state=claiming
  [ ! -f "won.${1#claim.}" ] || state=held
  [ $((now - renewed)) -le "$lease" ] || state=expired
}
tell() {
  printf '%s %s %s %s %s %s %s\\n' "$state" "$1" $((now - since)) $((now - renewed)) \\
    "$version" "$lease" "$record"
}
sweep() {
  for step in step.*; do running "$step" || set -- "$@" "$step"; done
  rm -f -- "$@"
  cd / && rmdir "$folder" 2>/dev/null
  return 0
}
"""
)

# $2: this call's id. $3: the token. $4: the record. $5: the folder's mode, if accounts share it.
ACQUIRE = (
    _FUNCTIONS
    + f"""ours=$2 token=$3
[ -z "$5" ] || umask 022
[ -d "$folder" ] || mkdir -p ${{5:+-m "$5"}} "$folder" || exit
now=$(date +%s)
set -C
enter || exit {RETRY}
printf '%s %s\\n' "$now" "$4" >"claim.$token" || [ -f "claim.$token" ] || exit {RETRY}
steps >/dev/null
taken=
for claim in claim.*; do
  case $claim in
    "claim.$token") continue ;;
    "claim.$ours"-*) echo twin; continue ;;
  esac
  examine "$claim" || continue
  tell "$claim"
  if [ "$state" = expired ] && [ -z "$busy" ]; then
    rm -f "$claim" "won.${{claim#claim.}}" || exit
  else
    taken=1
  fi
done
steps
if [ -n "$taken$busy" ]; then rm -f "claim.$token"; else : >"won.$token" && echo won; fi
"""
)

INSPECT = (
    _FUNCTIONS
    + """enter || exit 0
now=$(date +%s)
for claim in claim.*; do examine "$claim" && tell "$claim"; done
steps
"""
)

# $2: the token.
RENEW = _FUNCTIONS + 'enter && touch -c "claim.$2"\n'
RELEASE = _FUNCTIONS + 'enter || exit 0\nsweep "claim.$2" "won.$2"\n'

# $2: the token of a claim that was seen. A claim made since then is left alone.
REVOKE = (
    _FUNCTIONS
    + """enter || exit 0
rm -f "claim.$2" "won.$2" && sweep
"""
)


# $2: a step's file. Another account's file names a process that is not ours to end.
STOP = (
    _FUNCTIONS
    + """enter && running "$2" || exit 0
[ -O "$2" ] || { echo 'the step belongs to another account' >&2; exit 1; }
group=$(ps -o pgid= -p "${rest%%.*}") || exit
kill -KILL "-${group##* }"
"""
)


def guard(folder: str, token: str, record: str) -> str:
    """Goes in front of a script. It leaves the script's arguments and folder as they were."""
    place = f'"$HOME"{shlex.quote(folder[1:])}' if folder.startswith("~/") else shlex.quote(folder)
    return f"""{_BORN}opscli_birth $$
opscli_step={place}/step.{token}.$$.$opscli_born
set -C
{{ printf '%s\\n' {shlex.quote(record)} >"$opscli_step"; }} 2>/dev/null
[ -n "$opscli_born" ] && [ -f "$opscli_step" ] && [ -f {place}/claim.{token} ] ||
  {{ echo 'opscli: {LOST_MESSAGE}' >&2; exit {_LOST}; }}
set +C
"""
