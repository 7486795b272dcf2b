# Sets $state_letter and $started for the process $1, or fails where /proc does not know it.
inspect() {
  { read -r process <"/proc/$1/stat"; } 2>/dev/null || return
  # shellcheck disable=SC2086
  set -- ${process##*) }
  state_letter=$1 started=${20}
}

# $1 is a pid, or "pid.start", which no later process shares. Zombies count as dead: many images
# have no init that reaps them.
is_alive() {
  if inspect "${1%%.*}"; then
    case $state_letter in [ZX]) return 1 ;; esac
    case $1 in *.*) [ "${1#*.}" = "$started" ] ;; esac
  else
    kill -0 "${1%%.*}" 2>/dev/null
  fi
}

# In a subshell $$ is the transport's shell, which may live on long after this request.
self=$$
! inspect self || self=${process%% *}.$started
