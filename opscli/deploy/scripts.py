"""What a deploy does on a host, as POSIX shell functions. Their arguments are always data.

current -> releases/ID     .opscli/journal        one record a line
releases/ID/               .opscli/releases/ID    empty until the release is prepared
shared/                    .opscli/lock/          see services/lock.py
"""

import shlex
from collections.abc import Sequence

from opscli.deploy.journal import RECORDS_READ

Call = Sequence[str]

_ENTER = """root=$1
case $root in '~/'*) root=$HOME/${root#??} ;; /*) ;; *) root=$PWD/$root ;; esac
"""

# Each runs in the deploy path.
_FUNCTIONS = {
    "note": """printf '%s\\n' "$1" >>.opscli/journal""",
    # The mark goes first and the record last, so a half-removed release is never taken for whole.
    "discard": """for release; do
    : >".opscli/releases/$release" || return
    if [ -e "releases/$release" ]; then
      rm -rf "releases/$release" 2>/dev/null ||
        { chmod -R u+rwx "releases/$release" && rm -rf "releases/$release"; } || return
    fi
  done""",
    # One folder that cannot be removed must stop neither the others nor the deploy.
    "prune": """for old; do
    discard "$old" && rm -f ".opscli/releases/$old" || printf 'stuck %s\\n' "$old"
  done""",
    "lay_out": """mkdir -p releases shared .opscli/releases""",
    # Arguments: release, digest, tar's flag. Nothing is unpacked until all of it has been hashed.
    "receive": """for hasher in sha256sum 'shasum -a 256' sha256 'openssl dgst -sha256 -r'; do
    command -v "${hasher%% *}" >/dev/null && break
  done
  trap 'rm -f .opscli/upload' EXIT
  cat >.opscli/upload && sum=$($hasher <.opscli/upload) || return
  [ "${sum%% *}" = "$2" ] || { echo "the upload's SHA-256 is ${sum%% *}, not $2" >&2; return 1; }
  mkdir "releases/$1" && TAR_OPTIONS= tar "-xmo$3f" .opscli/upload -C "releases/$1" &&
    chmod u+w,+rx "releases/$1" || { rm -rf "releases/$1"; return 1; }""",
    # Arguments: release, then paths. Those that end in / are folders.
    "share": """release=$1
  shift
  for entry; do
    name=${entry%/} parent=${entry%/}
    while case $parent in */*) parent=${parent%/*} ;; *) false ;; esac; do
      [ ! -L "releases/$release/$parent" ] ||
        { echo "cannot share $entry: $parent is a link in the artifact" >&2; return 1; }
    done
    case $entry in */*) mkdir -p "shared/${entry%/*}" || return ;; esac
    case $name in */*) mkdir -p "releases/$release/${name%/*}" || return ;; esac
    rm -rf "releases/$release/$name" && ln -s "$root/shared/$name" "releases/$release/$name" ||
      return
    [ -e "shared/$name" ] || printf 'missing %s\\n' "$name"
  done""",
    "mark_ready": """printf '%s\\n' "$2" >".opscli/releases/$1\"""",
    # Arguments: the release's folder, the hook.
    "hook": """(
    case $1 in /*) OPSCLI_RELEASE_PATH=$1 ;; *) OPSCLI_RELEASE_PATH=$root/$1 ;; esac
    export OPSCLI_RELEASE_PATH OPSCLI_DEPLOY_PATH="$root"
    cd "$OPSCLI_RELEASE_PATH" && exec sh -c "$2"
  ) 2>&1""",
    # Moving a link of the same name into the folder is one rename with GNU and BSD mv alike.
    "switch": """[ -d "$1" ] || { echo "$root/$1 is missing" >&2; return 1; }
  [ ! -L .opscli/current ] || rm .opscli/current
  ln -s "$1" .opscli/current && mv -f .opscli/current .""",
    # A power cut must not lose the record that a migration began.
    "flush": """sync .opscli/journal 2>/dev/null || sync""",
    # Arguments: a record's text before its state, the release's folder, then the hooks.
    "migrate": """record=$1 folder=$2 status=0
  shift 2
  for each; do
    hook "$folder" "$each" >>.opscli/migration.log || { status=$?; break; }
  done
  state=failed
  [ $status -gt 0 ] || state=applied
  [ $status -le 128 ] || state=unknown
  note "$record\\"$state\\",\\"status\\":$status}" && flush && return $status""",
    "clear_log": """: >.opscli/migration.log""",
    # In a session of its own, a script outlives the connection. Without setsid (macOS), job
    # control gives it its own process group.
    "detach": """launcher=setsid
  command -v setsid >/dev/null || { launcher=nohup; set -m; }
  (cd "$OLDPWD" && exec $launcher sh -c "$1" sh "$root") </dev/null >/dev/null 2>&1 &
  wait $!""",
}
_NEEDS = {"migrate": ("hook", "note", "flush"), "prune": ("discard",)}

SURVEY = f"""{_ENTER}[ -e "$root" ] || exit 0
cd "$root" || exit
if [ -L current ]; then
  printf 'current ' && readlink current
  [ -d current ] || echo dangling
elif [ -e current ]; then
  echo obstructed
fi
for record in .opscli/releases/*; do
  [ -f "$record" ] || continue
  state=partial
  [ -s "$record" ] && [ -d "releases/${{record##*/}}" ] && state=ready
  echo "$state ${{record##*/}}"
done
[ ! -e .opscli/journal ] || {{ echo journal && tail -n {RECORDS_READ} .opscli/journal; }}
"""

MIGRATION_LOG = f"""{_ENTER}tail -n 40 "$root/.opscli/migration.log\""""


def script(calls: Sequence[Call]) -> str:
    """Runs `calls` in the deploy path, which is "$1", and stops at the first that fails."""
    names = dict.fromkeys(name for call in calls for name in (*_NEEDS.get(call[0], ()), call[0]))
    functions = "".join(f"{name}() {{\n  {_FUNCTIONS[name]}\n}}\n" for name in names)
    return f'{functions}{_ENTER}cd "$root" && {" && ".join(map(shlex.join, calls))}\n'


def folder_of(release: str) -> str:
    """A release that opscli did not make may lie anywhere, and is then named by its path."""
    return release if "/" in release else f"releases/{release}"


def release_at(link: str, path: str) -> str:
    relative = link.rstrip("/").removeprefix(f"{path}/")
    parent, _, name = relative.rpartition("/")
    if parent == "releases":
        return name
    return relative if "/" in relative else f"./{name}"
