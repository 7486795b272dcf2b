# Acts on a spawned process, whose folder under $state is $name.
. ./once.sh
. ./paged.sh
. ./payload.sh
. ./job.sh
. ./process_tree.sh

# Enters the job's folder once its command has started, and fails if that has ended since.
enter_running() {
  find_state "$name" && job=$state/$name && cd "$job" || fail ESRCH
  until has leader.* || has exit.*; do
    is_running || fail ESRCH
    sleep 0.01
  done
  ! has exit.*
}

# Opening a named pipe for reading as well never waits. With that end closed again, a write fails
# unless the command still reads. Prints the job's folder if its terminal takes taps.
write_input() {
  enter_running
  ended=$?
  [ -p input ] || fail ENOINPUT
  [ "$ended" = 0 ] && [ ! -e closed ] || fail EPIPE
  trap '' PIPE
  # shellcheck disable=SC2094
  exec 7<>input 8>input 7<&-
  payload >&8 2>/dev/null || fail EPIPE
  [ ! -S tap ] || printf %s "$job"
}

close_input() {
  enter_running && [ -p input ] && [ ! -e closed ] || return 0
  true >closed
  # After an unfinished line, the first Ctrl-D only hands that line over.
  if [ -e terminal ]; then printf '\004\004' 1<>input; else echo 1<>hold; fi
}

signal_job() {
  enter_running || return 0
  read -r settings <script
  for entry in leader.*; do :; done
  victims=
  # shellcheck disable=SC2046
  kill "-$1" $(relatives "${entry#*.}" "${settings##*marker=}") 2>/dev/null || :
}

resize_terminal() {
  enter_running
  ended=$?
  { read -r device <terminal; } 2>/dev/null || fail ENOTTY
  [ "$ended" != 0 ] || stty -F "$device" rows "$1" cols "$2"
}

locate_job() { find_state "$name" && printf %s "$state/$name"; }

# Prints "ID ABOUT" for each process whose id matches $1, and "@USER" for others who have spawned.
list_jobs() {
  find_state spawned || return 0
  # shellcheck disable=SC2231
  for job in "$state"/spawned/$1; do
    about=
    [ -f "$job" ] || has "$job"/supervisor.* || continue
    { read -r about <"$job/about"; } 2>/dev/null
    printf '%s %s\n' "${job##*/}" "$about"
  done
}

note_user() { open_state && mkdir -p "$state/spawned" && true >"$state/spawned/@$1"; }
