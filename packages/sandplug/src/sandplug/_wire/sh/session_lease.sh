# Who holds a session's sandbox. The sandbox is all that workers on different machines share, and
# only its clock is used. The record is one line: "HOLDER EXPIRY STATE WAITER:EXPIRY...".
# STATE is held, paused or free. Holders and waiters are named by their $client.
# It is kept in several places, because commands clear temporary folders and fill disks.
#   $name  tells this sandbox from one made from its snapshot
. ./state.sh
. ./lock.sh

fence=floor.999999999999

read_lease() {
  now=$(date +%s) || fail EIO
  for base in "${TMPDIR:-/tmp}" "$HOME" /dev/shm; do
    read -r owner expiry standing waiters <"$base/.sandplug-lease.$name" || continue
    case $owner,$expiry in *[!0-9a-f]*,* | *,*[!0-9]* | *,) continue ;; esac
    [ "$standing" = free ] || [ "$expiry" -ge "$now" ] || standing=lapsed
    return
  done 2>/dev/null
  owner=0 expiry=0 standing=missing waiters=
}

write_lease() {
  case $standing in missing) standing=free ;; lapsed) standing=held expiry=0 ;; esac
  for base in "${TMPDIR:-/tmp}" "$HOME" /dev/shm; do
    case $base/ in "$workdir"/* | [!/]* | /) continue ;; esac
    echo "$owner $expiry $standing $waiters" >"$base/.sandplug-lease.$name"
  done 2>/dev/null
  rm -f "$held"
}

# Drops the waiters that have stopped asking, and keeps our place for $1 seconds, or gives it up.
# Sets $first.
queue_up() {
  place=${1:+" $client:$((now + ${1:-0}))"} queue='' first=''
  set -f
  for waiter in $waiters; do
    if [ "${waiter%:*}" = "$client" ]; then
      queue=$queue$place place='' first=${first:-$client}
    elif [ "${waiter#*:}" -ge "$now" ]; then
      queue="$queue $waiter" first=${first:-${waiter%:*}}
    fi
  done 2>/dev/null
  set +f
  waiters=$queue$place first=${first:-$client}
}

show_lease() {
  read_lease
  echo "$standing"
}

# Prints "busy", or "held" and the holder that was displaced, if any. Safe to repeat.
#   $1  seconds for the lease    $2  seconds for a place in the queue, or empty
#   $3  whether we have woken the sandbox    $4  clients that are known to have gone
take_lease() {
  lock "lease.$name" /tmp
  read_lease
  case $standing in held | paused) case " $4 " in *" $owner "*) standing=lapsed ;; esac ;; esac
  [ "$standing" != paused ] || [ -z "$3" ] || standing=lapsed
  queue_up "$2"
  if [ "$owner" = "$client" ]; then
    verdict=held
  elif [ "$standing" = held ] || [ "$standing" = paused ] || [ "$first" != "$client" ]; then
    verdict=busy
  else
    verdict=held
    [ "$standing" != lapsed ] || { end_clients "$owner" && verdict="held $owner"; }
    queue_up ''
    now=$(date +%s)
    owner=$client expiry=$((now + $1)) standing=held
  fi
  write_lease
  echo "$verdict"
}

# Sets our lease's state to $1 for $2 seconds, and prints "held", or "lost" if it is ours no more.
# A copy that arrives after the release finds it free, and changes nothing.
keep_lease() {
  lock "lease.$name" /tmp
  read_lease
  queue_up ''
  verdict=lost
  if [ "$standing" = missing ] || { [ "$owner" = "$client" ] && [ "$standing" != free ]; }; then
    find_state && [ -e "$mine/$fence" ] ||
      owner=$client expiry=$((now + $2)) standing=$1 verdict=held
  fi
  write_lease
  echo "$verdict"
}

# Ends the commands that these clients were waiting for. What they have spawned lives on.
# The floor comes first, so that one which was only stalled can start and change nothing more.
end_clients() {
  for gone; do
    [ "${#gone}" = 16 ] || continue
    (client=$gone && open_state)
    for base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
      for folder in "$base"/.sandplug*/"${gone%????}"*; do # It has a name for each user.
        (is_private "${folder%/*}" && cd "$folder" && end_requests)
      done
    done
  done >/dev/null 2>&1
  return 0
}

end_requests() {
  set -C
  true >"$fence"
  for claim in *; do
    case $claim in *[!0-9]*) ;; *) await_claim "$claim" ;; esac
  done
  for job in *.job; do
    [ -e "$job/script" ] && [ ! -e "$job/finished" ] || continue
    /bin/sh "$PWD/$job/script" stop cancel </dev/null
  done
}

# Prints the other users that calls have run as. Only they can end what runs as them.
list_guests() {
  for base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
    for folder in "$base"/.sandplug-*; do
      case $folder in */.sandplug-spare.*) continue ;; esac
      [ ! -d "$folder" ] || [ -O "$folder" ] || echo "${folder##*/.sandplug-}"
    done
  done
}

# A request that took its claim before the floor rose may be about to start a job.
await_claim() {
  naps=0
  while read -r maker <"$1" && is_alive "$maker" && [ "$((naps += 1))" -le 200 ]; do
    [ "$(tail -n 1 "$1")" != . ] || break
    sleep 0.05
  done
}
