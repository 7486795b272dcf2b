# A lock is a symbolic link to its holder's name: made in one step, and without flock.
. ./alive.sh

lock() {
  for base in /tmp /var/tmp /dev/shm "${path%/*}"; do [ -w "$base" ] && break; done
  set -- "$base/.sandplug-lock.$1"
  misses=0
  until refusal=$(ln -sn "$self.$token" "$1" 2>&1); do
    if holder=$(readlink "$1"); then
      misses=0
      is_alive "${holder%.*}" || break_lock "$1" "$holder"
      sleep "0.0$((${self%%.*} % 4 + 1))"
    elif [ "$((misses += 1))" -gt 20 ]; then
      echo "$refusal" >&2
      exit 1
    fi
  done
  held=$1
}

# Of all who find the holder dead, only the one with the right to break its lock does so.
break_lock() {
  right=$base/.sandplug-break.$2
  if ln -sn "$self.$token" "$right" 2>/dev/null; then
    [ "$(readlink "$1")" != "$2" ] || rm -f "$1" "${path%/*}/.sandplug-draft.${2##*.}"
    removed=$?
    rm -f "$right"
    [ "$removed" = 0 ] || exit 1
  elif breaker=$(readlink "$right") && ! is_alive "${breaker%.*}"; then
    break_lock "$right" "$breaker"
  fi
}
