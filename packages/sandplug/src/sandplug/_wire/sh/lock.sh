# A lock is a symbolic link to its holder's name: made in one step, and without flock.
. ./alive.sh

# Takes the lock $1, in the folder $2 if that can hold one: sandboxes that share it share the lock.
lock() {
  # The id of a mount tells apart processes whose pids mean different things.
  { read -r space _ </proc/self/mountinfo; } 2>/dev/null || space=0
  tries=0
  for base in "$2" /tmp /var/tmp /dev/shm; do
    until mark_as_ours "$base/.sandplug-lock.$1" 2>/dev/null; do
      if [ -L "$base/.sandplug-lock.$1" ]; then
        is_ours "$base/.sandplug-lock.$1" && return
        break_if_dead "$base/.sandplug-lock.$1"
        # Ever longer, or many who wait would take the processor from the holder.
        [ "$tries" -ge 20 ] || tries=$((tries + 1))
        nap=$((100 + tries + ${self%%.*} % (tries + 1)))
        sleep "0.${nap#1}"
      else
        # Going on to the next folder after a mere release would give the lock two holders.
        refusal=$(could_take "$base/.sandplug-lock.$1" 2>&1) || continue 2
      fi
    done
    held=$base/.sandplug-lock.$1
    return
  done
  echo "$refusal" >&2
  exit 1
}

mark_as_ours() { LC_ALL=C ln -sn "$space-$self.$token" "$1"; }

# A patch has the token TOKENxN for its Nth file, and two of its files may have the same lock.
is_ours() {
  case $token in *x*) ;; *) return 1 ;; esac
  case $(readlink "$1") in *".${token%x*}x"*) ;; *) return 1 ;; esac
}

could_take() { { [ ! -e "$1" ] || [ -L "$1" ]; } && mark_as_ours "$1.$token" && rm -f "$1.$token"; }

# Of all who find the holder dead, only the one with the right to break its lock does so.
break_if_dead() {
  holder=$(readlink "$1") && ! is_held "$1" "$holder" || return 0
  set -- "$1" "$holder" "$base/.sandplug-break.$holder"
  if mark_as_ours "$3" 2>/dev/null; then
    [ "$(readlink "$1")" != "$2" ] || rm -f "$1" "${path%/*}/.sandplug-draft.${2##*.}"
    removed=$?
    rm -f "$3"
    [ "$removed" = 0 ] || exit 1
  else
    break_if_dead "$3"
  fi
}

# A holder that we cannot see is given a minute.
is_held() {
  case $2 in
    "$space"-*) set -- "${2#*-}" && is_alive "${1%.*}" ;;
    *) [ -z "$(find "$1" -prune ! -mmin -1 2>/dev/null)" ] ;;
  esac
}
