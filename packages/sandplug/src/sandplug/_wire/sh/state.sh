# What the core keeps in the sandbox: one private folder, outside the working directory.
#   $state/$client/N        the claim of request N, and then its result
#   $state/$client/floor.N  requests below N are settled, and refused if they arrive again
#   $state/$client/N.*      that request's job, staged payload or spooled reply
#   $state/spawned/ID       a background process
# Requests that run as another user, $guest, have a folder of their own.

is_private() { [ -O "$1" ] && [ ! -L "$1" ]; }

# Sets $state and $mine to the first place for which the given test holds.
choose_state() {
  for base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
    case $base/ in "$workdir"/* | [!/]*) continue ;; esac
    state=$base/.sandplug${guest:+-$guest}
    [ ! -e "$state" ] || is_private "$state" || state=$state-$(id -u)
    mine=$state/$client
    "$@" 2>/dev/null && return
  done
  return 1
}

holds() { [ -d "$state/$1" ] && is_private "$state"; }

makes_room() { [ -d "$base" ] && (umask 077 && exec mkdir -p "$mine") && is_private "$state"; }

# A folder that exists wins, so that one made elsewhere while the disk was full is found again.
# shellcheck disable=SC2120
find_state() { choose_state holds "${1:-$client}"; }

open_state() { find_state || choose_state makes_room; }

# The floor rises before any claim under it goes, so a late copy always meets one of the two.
sweep() {
  [ "$floor" ] && find_state && cd "$mine" || return 0
  true >"floor.$floor" || floor=0
  set --
  for entry in *; do
    case $entry in
      floor.*) [ "${entry#*.}" -lt "$floor" ] ;;
      *.*) case " $garbage " in *" ${entry%%.*} "*) ;; *) false ;; esac ;;
      *) [ "$entry" -lt "$floor" ] ;;
    esac || continue
    # Its client gave up on it, and the request to stop it may not have arrived.
    [ ! -e "$entry/script" ] || [ -e "$entry/finished" ] ||
      /bin/sh "$mine/$entry/script" stop cancel </dev/null
    set -- "$@" "$entry"
    [ ! -L "$entry" ] || case $(readlink "$entry") in
      /*/.sandplug-spare.*) set -- "$@" "$(readlink "$entry")" ;;
    esac
  done
  rm -rf "$@"
  [ "$thorough" ] || return 0
  # A day on, no request of a vanished client can still arrive.
  find "$state" -mindepth 1 -maxdepth 1 ! -name spawned -mmin +1440 | while read -r old; do
    has_running_job "$old" || rm -rf "$old"
  done
  find "$state/spawned" -maxdepth 2 -name finished -mmin +1440 | while read -r old; do
    rm -rf "${old%/*}"
  done
}

has_running_job() {
  for supervisor in "$1"/*.job/supervisor.*; do
    [ ! -e "${supervisor%/*}/finished" ] && kill -0 "${supervisor##*.}" && return
  done
  return 1
}

start_sweep() { [ -z "$floor" ] || (sweep) >/dev/null 2>&1; }
