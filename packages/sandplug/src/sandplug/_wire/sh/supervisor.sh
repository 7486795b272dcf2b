# Saved in a job's folder, after the job's variables and its launch function. It runs detached,
# or is sourced by a resident shell, which is detached itself.
# The job's state is in the names of empty files, which can be made even on a full disk:
#   supervisor.PID, leader.PID, why.REASON, exit.CODE, out-of-memory, finished,
# and for streams "out" and "err":
#   out.OFFSET   a segment of output; OFFSET has 10^15 added, so that names sort
#   out-end.N    the command's own output ends at N; background processes wrote the rest
#   out-lost     some output could not be stored
# Nothing on the way to the command may use "&", which would make it ignore SIGINT for good.
. ./process_tree.sh

job=${0%/*}
origin=1000000000000000

has() { [ -e "$1" ]; }

# Where this is sourced, $1 is the job's folder and $2 the pid that waits for it.
supervise() {
  job=${1:-$job} me=${2:-$$}
  cd "$job" || exit
  [ -z "$about" ] || printf '%s\n' "$about" >about
  true >"supervisor.$me"
  if [ "$reads" = 1 ]; then
    hold_input
  elif [ -e stdin ]; then
    exec 9<stdin
  else
    exec 9</dev/null
  fi
  exec >/dev/null 2>&1 # This releases the request that started us.
  watchdog=
  if [ "$timeout" ]; then
    (exec 9<&- && watch) &
    watchdog=$!
  fi
  if [ "$merged" ]; then
    attend 2>&1 | start_collecting out
  else
    { attend 2>&1 >&4 4>&- | start_collecting err; } 4>&1 | start_collecting out
  fi
}

# In the background, since it lasts for as long as any process holds the pipe.
start_collecting() {
  exec 3<&0
  (exec <&3 >/dev/null 3<&- 4>&- 7<&- 9<&- && collect "$1") &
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
  count_memory_kills
  kills_before=$kills
  (
    exec <&9 >&5 2>&6 5>&- 6>&- 7<&- 9<&-
    [ -z "$rows" ] || relay_terminal
    for detach in /usr/bin/setsid /bin/setsid ''; do [ ! -x "$detach" ] || break; done
    lead "$detach"
  )
  code=$?
  exec 9<&-
  [ -z "$watchdog" ] || kill -USR1 "$watchdog"
  [ "$reads" != 1 ] || echo >&7
  for entry in code.*; do has "$entry" && code=${entry#*.}; done
  for entry in leader.*; do kill -0 "-${entry#*.}" && await_filters "$marker"; done
  if [ ! -e "$job/supervisor.$me" ]; then # The command has cleared the temporary folder.
    (umask 077 && mkdir -p "$job") && cd "$job" && touch out-lost err-lost "supervisor.$me"
  fi
  [ "$code" = 0 ] || count_memory_kills
  [ "$kills" = "$kills_before" ] || true >out-of-memory
  true >"exit.$code"
  # A background process may hold the pipes for ever, so a mark stands in for their end.
  echo "$mark" >&5
  [ "$merged" ] || echo "$mark" >&6
  settle out
  [ "$merged" ] || settle err
  true >finished
  wake_waiters
}

# Sets $kills to how many processes the container's memory limit has killed, where that shows.
count_memory_kills() {
  kills=
  for counts in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r "$counts" ] || continue
    while read -r event count; do [ "$event" != oom_kill ] || kills=$count; done <"$counts"
  done
}

# SIGWINCH wakes a waiting request, and is ignored by any process that took over its pid.
wake_waiters() { for waiter in waiter.*; do kill -WINCH "${waiter#*.}"; done; }

# Becomes the command, through $1 if that is setsid. This is a subshell, so $$ is not its pid.
lead() {
  if cd -P /proc/self 2>/dev/null; then
    leader=${PWD##*/}
  else
    leader=$(exec /bin/sh -c 'echo $PPID')
  fi
  true >"$job/leader.$leader"
  ! has "$job"/why.* || exit 137
  cd "$folder" || exit 126
  set -- "$job" "$marker" "$PWD" "$1"
  unset LC_ALL
  # shellcheck disable=SC1091
  command . "$1/environment" 2>/dev/null
  unset SANDPLUG_FOLDER SANDPLUG_SCRIPT OLDPWD
  export SANDPLUG_JOB="$2" PWD="$3"
  IFS=:
  set -f
  for sandplug_entry in $PATH; do
    case $sandplug_entry in [!/]* | '') continue ;; esac
    [ ! -x "$sandplug_entry/bash" ] || launch "$sandplug_entry/bash" "$1" "$4"
  done
  launch /bin/sh "$1" "$4"
}

# Stores a stream's first $head and last $tail bytes. dd writes each read at once, unlike head.
# It returns after $reads of them: after each, where someone may be waiting for a prompt.
collect() {
  stream=$1 start=$origin
  set --
  while :; do
    segment=$stream.$start
    tally=$(dd bs=1048576 count="$reads" 2>&1 >>"$segment") || break
    tally=${tally%% records in*} # Such as "0+16": whole and partial reads. Fewer means the end.
    [ "$((${tally##*[!0-9+]}))" = "$reads" ] || return 0
    [ "$reads" != 1 ] || wake_waiters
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

# Sets $end to the offset of the mark in the file $1. BusyBox's grep cannot, and exits with 2.
find_mark() {
  found=$(grep -aboF "$mark" "$1")
  [ $? != 2 ] || found=$(tr '\000' x <"$1" | awk -v mark="$mark" '
    at = index($0, mark) { printf "%d", before + at - 1; exit }
    { before += length($0) + 1 }')
  end=${found%%:*}
}

settle() {
  until has "$1-lost"; do
    for segment in "$1".*; do :; done
    find_mark "$segment"
    if [ "$end" ]; then
      true >"$1-end.$((${segment#*.} - origin + end))"
      return
    fi
    has "$job/supervisor.$me" || exit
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

folder=$SANDPLUG_FOLDER
