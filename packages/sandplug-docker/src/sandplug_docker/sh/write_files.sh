# Writes the gateway's files, which arrive one after the other on standard input.
#   $@  a path and its size, for each

PATH=/usr/bin:/bin:$PATH
umask 022
all=/etc/.sandplug-files
total=0
for word; do
  case $word in /*) ;; *) total=$((total + word)) ;; esac
done
head -c "$total" >"$all" || exit
start=1
while [ "$#" -gt 0 ]; do
  # An engine may have mounted the file, so it is written in place.
  [ ! -L "$1" ] || rm "$1"
  tail -c "+$start" "$all" | head -c "$2" >"$1" || exit
  start=$((start + $2))
  shift 2
done
rm "$all" && echo written
