. ./once.sh
. ./payload.sh
. ./paths.sh
. ./job.sh

# The payload is the job's script, of $2 bytes, and then the command's standard input.
# $3 says how it takes further input: "pipe", "terminal", "bridge" or not at all.
launch_job() {
  [ -d "$workdir" ] || mkdir -p "$workdir" 2>/dev/null # An earlier command has removed it.
  enter "$1"
  [ "$3" != terminal ] || command -v python3 >/dev/null || command -v script >/dev/null || fail ENOTTY
  open_state || fail ENOSTATE
  job=$state/$name
  ! has "$job"/supervisor.* || return 0 # It has run, and deleted its own claim.
  { mkdir -p "$job" && save_job "$job"; } || move_job || fail ENOSTATE
  if [ "$length" -gt "$2" ]; then
    tail -c "+$(($2 + 1))" "$job/script" >"$job/stdin" && truncate -s "$2" "$job/script" || exit
  fi
  true >"$job/out.$origin" || fail ENOSTATE
  export SANDPLUG_FOLDER="$PWD"
  [ -z "$3" ] || open_input "$3"
  if [ "$resident" ] && [ "$attended" ]; then
    true >"$job/supervisor.${self%%.*}"
    printf '%s %s.' "$self" "$PWD"
  elif command -v setsid >/dev/null; then
    # The second setsid finds itself a group leader, and so forks: detached without "&".
    setsid setsid /bin/sh "$job/script" supervise </dev/null
  else
    /bin/sh "$job/script" supervise </dev/null &
  fi
}

# interactive.sh describes these. They are open from here on, so that no early write is lost.
open_input() {
  mkfifo "$job/input" "$job/hold" || exit
  [ "$1" != bridge ] || { mkfifo "$job/screen" && echo "$PWD" >"$job/folder"; } || exit
  # shellcheck disable=SC2094
  exec 7<>"$job/input" 8>"$job/input" 9<"$job/input" 7<>"$job/hold"
}

save_job() {
  printf '%s\n' "$sandplug_given" >"$1/environment" || return
  if is_inline_text; then payload >"$1/script"; else (receive "$1/script"); fi
}

# The disk is full, and this may be the very command that frees it.
move_job() {
  for base in /dev/shm /var/tmp /tmp; do
    spare=$base/.sandplug-spare.$token
    rm -rf "$job"
    mkdir -m 700 "$spare" && save_job "$spare" && ln -s "$spare" "$job" && return
    rm -rf "$spare"
  done
  return 1
}

start_job() {
  once launch_job "$@"
  case "$code $result" in "0 $self "*) attend_job "${result#* }" ;; esac
  if [ "$code" = 0 ]; then poll_job; else reply recount; fi
}

# A resident shell outlasts its stream, so it can be the supervisor itself and save starting one.
attend_job() {
  (
    SANDPLUG_FOLDER=${1%.} job=$state/$name
    set -- supervise "$job" "${self%%.*}"
    # shellcheck disable=SC1091
    . "$job/script"
  )
  patience=0
}

# Takes the claim of a start that is still on its way, or waits for one that is under way.
cancel_job() {
  once fail ESTALE
  stop_job "$1"
}
