# Replaces the timers of timer.sh with a new one. It ends only those that it saw before starting its
# own, so neither a failure nor a race with another copy can leave the sandbox without one.
#   $1  seconds

PATH=/usr/bin:/bin:$PATH
old=
for process in /proc/[0-9]*; do
  [ -O "$process" ] && [ -p "$process/fd/9" ] || continue
  [ "$old" ] || command exec 8>"$process/fd/9" || continue
  old="$old ${process#/proc/}"
done
[ "$old" ] && command -v sleep >/dev/null || exit
sleep "$1" 9>&8 8>&- >/dev/null 2>&1 &
# A timer that cannot start has ended by now.
sleep 0.05 && [ -p "/proc/$!/fd/9" ] || exit
# shellcheck disable=SC2086
kill -9 $old 2>/dev/null
echo extended
