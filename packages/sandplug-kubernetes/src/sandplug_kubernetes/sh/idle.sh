# The container's first process, which reaps orphans while it waits. It traps nothing, so no signal
# from inside ends it. The leading zero keeps it out of a search for the user's own "sleep".

PATH=/usr/bin:/bin:$PATH
command -v sleep >/dev/null || exit 127
while :; do
  sleep 02147483647 &
  wait
done
