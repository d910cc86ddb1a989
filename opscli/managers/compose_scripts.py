"""What the compose manager runs on a host, as POSIX shell text.

Each script takes: the engine (or nothing), the compose file, the service, the declared project
(or nothing), and the project's name if nothing else gives one.
Compose only makes containers. The engine does the rest, quickly and even if the file is broken.
"""

VARIABLES_MARK = "opscli-variables"
UP = "up -d --no-deps --build --force-recreate"

_ARGUMENTS = r"""
engine=$1 file=$2 service=$3 project=$4 last_resort=$5; shift 5
case $file in /*) ;; *) file=$PWD/$file ;; esac
folder=${file%/*} source=$file
[ -n "$engine" ] || engine=$(command -v docker || command -v podman) ||
  { echo "neither docker nor podman is installed" >&2; exit 127; }
"""

_LABELS = ("project", "service", "oneoff", "project.working_dir")
_FACTS = "|".join(
    [
        "{{.ID}}|{{.Name}}",  # with .Id, Docker reads a map in which a missing Health is an error
        *(f'{{{{index .Config.Labels "com.docker.compose.{label}"}}}}' for label in _LABELS),
        "{{.State.Status}}|{{.State.Pid}}|{{.State.ExitCode}}|{{.State.OOMKilled}}",
        "{{.HostConfig.Memory}}|{{.RestartCount}}|{{json .State.StartedAt}}",
        "{{if .State.Health}}{{.State.Health.Status}}{{end}}",
    ]
)
# One that has gone since it was listed is no error. Those of `compose run` are left out.
_CONTAINERS = rf"""
ids=$("$engine" ps -aq --no-trunc --filter label=com.docker.compose.project) || exit
said=
[ -z "$ids" ] || said=$("$engine" container inspect --format '{_FACTS}' $ids 2>&1) ||
  echo "$said" | grep -qi 'no such' || {{ echo "$said" | tail -n 1 >&2; exit 1; }}
all=$(echo "$said" | awk -F'|' 'NF == 14 && $5 != "True" && $2 !~ /_tmp[0-9]+$/')
"""

# A wrong project means empty volumes and a second copy of the service. So the name is the one
# that Compose would take from the files, or else the one that this folder's containers have.
_PROJECT = r"""
named() { sed -nE "s/^$1[[:space:]]*[\"']?([^\"'#[:space:]]+).*/\1/p" "$2" 2>/dev/null | tail -1; }
[ -n "$project" ] || project=$(named COMPOSE_PROJECT_NAME= "${source%/*}/.env")
[ -n "$project" ] || project=$(named name: "$source")
case $project in *'$'*) project= last_resort= ;; esac
real=$(cd -P "$folder" 2>/dev/null && pwd)
[ -n "$project" ] || project=$(echo "$all" | folder=$folder real=$real \
  awk -F'|' '{ live = $6; sub("/releases/[^/]+", "/current", live) }
    $6 != "" && (live == ENVIRON["folder"] || $6 == ENVIRON["real"]) {print $3}' | sort -u)
memo=$folder/; memo=${memo%%/current/*}/.opscli/compose-project.v1
[ -n "$project" ] || [ ! -e "$memo" ] || project=$(cat "$memo") || exit
case ${project:=$last_resort} in ''|*[!a-z0-9_-]*)
  echo "the Compose project is unclear: add project = \"NAME\" to the manager" >&2; exit 1 ;;
esac
"""

_BEGIN = f"""{_ARGUMENTS}{_CONTAINERS}{_PROJECT}
own=$(echo "$all" | awk -F'|' -v own="$project $service" '$3 " " $4 == own')
ids=$(echo "$own" | cut -d'|' -f1)
"""

# On stderr, from where the manager takes them before anything is shown.
_VARIABLES = rf"""
tell_variables() {{
  printf '\0{VARIABLES_MARK}\0'; cat "$file"; printf '\0'; cat "$folder/.env"; printf '\0'
  [ -z "$1" ] || "$engine" container inspect --format '{{{{json .Config.Env}}}}' $1
  printf '\0'
}} >&2 2>/dev/null
"""

# A container that runs again no longer says how it died, nor one that was killed by whom.
# The engine's events do.
STATUS = rf"""{_BEGIN}
echo "project|$project|$(date +%s)"
if [ -z "$ids" ]; then
  [ -r "$file" ] || {{ echo no-file; exit; }}
  grep -qE "^include:|(^|[[:space:]{{,\"'])$service[\"']? *:" "$file" || echo no-service
  exit 0
fi
echo "$own" | cut -d'|' -f1,2,7- | sed 's/^/container|/'
asked=$(echo "$own" | awk -F'|' '$12 > 0 || $9 == 137 {{print "--filter container=" $1}}')
[ -n "$asked" ] || exit 0
case $("$engine" --version) in
  podman*) set -- --stream=false \
    --format 'event|{{{{.ID}}}}|{{{{.Status}}}}|{{{{.ContainerExitCode}}}}' ;;
  *) set -- --until "$(date +%s)" \
    --format 'event|{{{{.Actor.ID}}}}|{{{{.Action}}}}|{{{{index .Actor.Attributes "exitCode"}}}}' ;;
esac
"$engine" events --since 24h $asked "$@" 2>/dev/null |
  grep -E '^event[|][0-9a-f]+[|](start|stop|kill|oom|died?)[|][0-9]*$' | tail -n 200
"""

# Then: the engine's own options for `logs`.
LOGS = rf"""{_BEGIN}{_VARIABLES}
tell_variables "$ids"
for id in $ids; do
  echo "container|$(echo "$all" | grep "^$id" | cut -d'|' -f2)"
  "$engine" logs --timestamps "$@" "$id" 2>&1 || exit
done
"""

# Then: start, stop or restart for the containers that exist, or recreate.
CHANGE = rf"""{_BEGIN}{_VARIABLES}
if [ "$1" = stop ] || {{ [ "$1" != recreate ] && [ -n "$ids" ]; }}; then
  tell_variables "$ids"
  [ -z "$ids" ] || "$engine" "$1" $ids 2>&1 >/dev/null
  exit
fi
tell_variables "$(echo "$all" | awk -F'|' -v own="$project" '$3 "" == own {{print $1}}')"
set -- "$engine" compose
"$@" version >/dev/null 2>&1 || set -- "${{engine##*/}}-compose"
exec 2>&1
cd "$folder" || exit
if grep -qE 'depends_on|links' "$file" &&
  "$@" version 2>&1 | grep -qE 'podman-composer? version +(0|1[.][0-3])[.]'; then
  echo "Before 1.4, podman-compose would also replace what $service depends on."; exit 1
fi
# podman-compose removes the old container first. If it then fails, no label holds the name.
[ ! -d "${{memo%/*}}" ] || {{ echo "$project" >"$memo.$$" && mv -f "$memo.$$" "$memo"; }} || exit
"$@" -p "$project" -f "$file" {UP} "$service" || exit
# podman-compose exits 0 whatever happened, and may leave the old container running.
by=label=com.docker.compose
"$engine" ps -aq --no-trunc --filter "$by.project=$project" --filter "$by.service=$service" |
  grep -qvxF "${{ids:-none}}" || {{ echo "No container was made."; exit 1; }}
"""

# For a hook, which runs in a release that may not be live. Then: that release's compose file.
PROJECT = f"""{_ARGUMENTS}source=$1{_CONTAINERS}{_PROJECT}echo "$project"\n"""
