. ./once.sh
. ./payload.sh
. ./paths.sh
. ./job.sh

# The payload is the job's script, of $2 bytes, and then the command's standard input.
launch_job() {
  enter "$1"
  open_state || fail ENOSTATE
  job=$state/$name
  ! has "$job"/supervisor.* || return 0 # It has run, and deleted its own claim.
  { mkdir -p "$job" && save_job "$job"; } || move_job || fail ENOSTATE
  if [ "$length" -gt "$2" ]; then
    tail -c "+$(($2 + 1))" "$job/script" >"$job/stdin" && truncate -s "$2" "$job/script" || exit
  fi
  true >"$job/out.$origin" || fail ENOSTATE
  export SANDPLUG_FOLDER="$PWD"
  if command -v setsid >/dev/null; then
    # The second setsid finds itself a group leader, and so forks: detached without "&".
    setsid setsid /bin/sh "$job/script" supervise </dev/null
  else
    /bin/sh "$job/script" supervise </dev/null &
  fi
}

save_job() { printf '%s\n' "$sandplug_given" >"$1/environment" && (receive "$1/script"); }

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
  if [ "$code" = 0 ]; then poll_job; else reply recount; fi
}

# Takes the claim of a start that is still on its way, or waits for one that is under way.
cancel_job() {
  once fail ESTALE
  stop_job "$1"
}
