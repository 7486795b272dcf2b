# Saved in a job's folder, after the job's variables and its launch function, and run detached.
# The job's state is in the names of empty files, which can be made even on a full disk:
#   supervisor.PID, leader.PID, why.REASON, exit.CODE, finished, and for streams "out" and "err":
#   out.OFFSET   a segment of output; OFFSET has 10^15 added, so that names sort
#   out-end.N    the command's own output ends at N; background processes wrote the rest
#   out-lost     some output could not be stored
# Nothing on the way to the command may use "&", which would make it ignore SIGINT for good.
. ./process_tree.sh

job=${0%/*}
origin=1000000000000000

has() { [ -e "$1" ]; }

supervise() {
  cd "$job" || exit
  true >"supervisor.$$"
  exec >/dev/null 2>&1 # This releases the request that started us.
  watchdog=
  if [ "$timeout" ]; then
    watch &
    watchdog=$!
  fi
  if [ "$merged" ]; then
    attend 2>&1 | collect out
  else
    { attend 2>&1 >&4 4>&- | collect err 4>&- >/dev/null; } 4>&1 | collect out
  fi
}

watch() {
  trap 'kill -9 $!; exit' USR1
  # A command that kills every sleep has not timed out.
  until
    sleep "$timeout" &
    wait $!
  do has exit.* && exit; done
  trap '' USR1
  has exit.* || stop timeout
}

attend() {
  exec 5>&1 6>&2 >/dev/null 2>&1
  (
    cd "$folder" || exit 126
    command -v setsid && set -- setsid
    exec "$@" /bin/sh "$job/script" lead <"$input" >&5 2>&6 5>&- 6>&-
  )
  code=$?
  [ -z "$watchdog" ] || kill -USR1 "$watchdog"
  for entry in leader.*; do kill -0 "-${entry#*.}" && await_filters "$marker"; done
  if [ ! -e "$job/supervisor.$$" ]; then # The command has cleared the temporary folder.
    (umask 077 && mkdir -p "$job") && cd "$job" && touch out-lost err-lost "supervisor.$$"
  fi
  true >"exit.$code"
  # A background process may hold the pipes for ever, so a mark stands in for their end.
  echo "$mark" >&5
  [ "$merged" ] || echo "$mark" >&6
  settle out
  [ "$merged" ] || settle err
  true >finished
  # SIGWINCH wakes a waiting request, and is ignored by any process that took over its pid.
  for waiter in waiter.*; do kill -WINCH "${waiter#*.}"; done
}

lead() {
  true >"$job/leader.$$"
  ! has "$job"/why.* || exit 137
  set -- "$job" "$marker" "$PWD"
  unset LC_ALL
  # shellcheck disable=SC1091
  command . "$1/environment" 2>/dev/null
  unset SANDPLUG_FOLDER OLDPWD
  export SANDPLUG_JOB="$2" PWD="$3"
  IFS=:
  set -f
  for sandplug_entry in $PATH; do
    case $sandplug_entry in [!/]* | '') continue ;; esac
    [ ! -x "$sandplug_entry/bash" ] || launch "$sandplug_entry/bash" "$1"
  done
  launch /bin/sh "$1"
}

# Stores a stream's first $head and last $tail bytes. dd writes each read at once, unlike head.
collect() {
  stream=$1 start=$origin
  set --
  while :; do
    segment=$stream.$start
    tally=$(dd bs=1048576 count=16 2>&1 >>"$segment") || break
    tally=${tally%% records in*} # Such as "0+16": whole and partial reads. Fewer means the end.
    [ "$((${tally##*[!0-9+]}))" = 16 ] || return 0
    if has exit.*; then
      grep -q "$mark" "$segment" && discard
      continue
    fi
    size=$(wc -c <"$segment") || break
    if [ "$strict" ] && [ "$((start - origin + size))" -gt "$head" ]; then
      has exit.* || stop limit
      break
    fi
    [ "$size" -ge 262144 ] && ! has exit.* || continue
    [ "$((start - origin))" -lt "$head" ] || set -- "$@" "$start"
    start=$((start + size))
    while [ $# -gt 1 ] && [ "$((start - $2))" -ge "$tail" ] && is_seen "$(($2 - origin))"; do
      rm -f "$stream.$1"
      shift
    done
  done
  true >"$stream-lost"
  discard
}

# Keeps the pipe open, so that a server which goes on logging is not killed by SIGPIPE.
discard() {
  cd / && until cat >/dev/null; do sleep 1; done
  exit
}

# Holds the command back for a streaming client, but not for one that has gone quiet.
is_seen() {
  naps=0
  while [ "$streaming" ]; do
    read -r reached <seen && [ "$reached" -ge "$1" ] && break
    ! has exit.* || return
    [ "$((naps += 1))" -lt 2400 ] || streaming=
    sleep 0.05
  done
}

settle() {
  until has "$1-lost"; do
    for segment in "$1".*; do :; done
    end=$(tr '\000' x <"$segment" | awk -v mark="$mark" '
      at = index($0, mark) { printf "%d", before + at - 1; exit }
      { before += length($0) + 1 }')
    if [ "$end" ]; then
      true >"$1-end.$((${segment#*.} - origin + end))"
      return
    fi
    has "$job/supervisor.$$" || exit
    sleep 0.01
  done
}

stop() {
  cd "$job" || exit
  leader=
  if ! has exit.*; then
    has why.* || true >"why.$1"
    for entry in leader.*; do has "$entry" && leader=${entry#*.}; done
  fi
  kill_tree "$leader" "$marker"
}

folder=$SANDPLUG_FOLDER input=/dev/null
[ ! -e "$job/stdin" ] || input=$job/stdin
