# Waits for a job and reports on it. supervisor.sh describes the job's folder.
#   name     the folder, under $state
#   patience how many naps to wait for the end, and $nap how long each is
#   eager    whether new output ends the wait too
#   out, err the offsets that the client has reached
#   head, tail, budget   which bytes it wants, and how many fit in a reply
. ./state.sh
. ./alive.sh

origin=1000000000000000

has() { [ -e "$1" ]; }

is_running() {
  for entry in "$job"/supervisor.*; do is_alive "${entry##*.}" && return; done
  return 1
}

has_news() {
  for segment in "$job"/out.*; do :; done
  ! has "$job"/exit.* && [ "$((${segment##*.} - origin + $(wc -c <"$segment")))" -gt "$out" ]
}

await() {
  timer=
  trap '[ -z "$timer" ] || kill -9 "$timer"' WINCH
  [ -z "$eager" ] || echo "$out" >"$job/seen"
  # A repeat answers at once: the wait may be what the transport could not carry.
  [ -z "$again" ] && [ "$patience" -gt 0 ] || return 0
  [ "$eager" ] && has_news && return
  true >"$job/waiter.${self%%.*}"
  while [ "$((patience -= 1))" -ge 0 ] && [ ! -e "$job/finished" ] && is_running; do
    [ "$eager" ] && has_news && break
    sleep "$nap" >/dev/null &
    timer=$!
    [ -e "$job/finished" ] || wait "$timer"
    ended=$?
    [ "$ended" = 0 ] && [ ! -e "$job/finished" ] || { kill -9 "$timer" && wait "$timer"; }
    timer=
  done
  [ -e "$job/finished" ] || rm -f "$job/waiter.${self%%.*}"
}

# Fields: the job's state, then "stream offset" and bytes for each piece of output.
report() {
  cd "$job" 2>/dev/null || fail ESRCH
  is_running || [ -e finished ] || printf 'dead '
  if [ -e finished ]; then
    echo finished exit.* why.* ./*-end.* ./*-lost ./*-memory
    send out "$out"
    send err "$err"
  elif [ "$eager" ]; then
    for segment in out.*; do :; done
    end=$((${segment#*.} - origin + $(wc -c <"$segment")))
    # Once the command has exited, the mark may be among those bytes.
    has exit.* || { send_size out && send_range out "$out" "$end"; }
  fi
  return 0
}

send() {
  last=
  for segment in "$1".* "$1"-end.*; do has "$segment" && last=$segment; done
  case $last in
    "$1"-end.*) end=${last#*.} ;;
    "$1".*) end=$((${last#*.} - origin + $(wc -c <"$last"))) ;;
    *) return ;;
  esac
  send_size "$1"
  if [ "$eager" ] || [ "$end" -le "$((head + tail))" ]; then
    send_range "$1" "$2" "$end"
  elif [ "$tail" -gt 0 ]; then
    send_range "$1" "$2" "$head"
    send_range "$1" "$(($2 > end - tail ? $2 : end - tail))" "$end"
  fi
}

send_size() {
  next_field
  printf '%s-size %s' "$1" "$end"
  next_field
}

send_range() {
  stream=$1 from=$2 upto=$3
  set -- "$stream".*
  for segment; do
    start=$((${segment#*.} - origin))
    [ "$from" -ge "$start" ] || from=$start
    count=$((upto - from < budget ? upto - from : budget))
    [ "$count" -gt 0 ] || break
    if [ $# -gt 1 ]; then
      left=$((start + $(wc -c <"$segment" || echo 0) - from))
      [ "$left" -gt 0 ] || continue
      [ "$left" -ge "$count" ] || count=$left
    fi
    next_field
    printf '%s %s' "$stream" "$from"
    next_field
    if [ "$from" = "$start" ]; then
      head -c "$count" "$segment"
    else
      tail -c "+$((from - start + 1))" "$segment" | head -c "$count"
    fi
    from=$((from + count)) budget=$((budget - count - 100))
  done 2>/dev/null
}

poll_job() {
  job=/nowhere
  ! find_state "$name" || job=$state/$name
  await 2>/dev/null
  reply report
}

stop_job() {
  if find_state "$name" && { [ "$1" != timeout ] || [ ! -e "$state/$name/finished" ]; }; then
    /bin/sh "$state/$name/script" stop "$1" >/dev/null 2>&1
  fi
  poll_job
}
