#!/bin/sh
# Resolves the links in the absolute path $1, and keeps missing names. BusyBox has no realpath -m.
rest=$1/ resolved='' hops=0
while [ "$rest" ]; do
  name=${rest%%/*} rest=${rest#*/}
  if [ "$name" = .. ]; then
    resolved=${resolved%/*}
  elif [ -z "$name" ] || [ "$name" = . ]; then
    continue
  elif [ -L "$resolved/$name" ]; then
    hops=$((hops + 1))
    [ "$hops" -le 40 ] || exit 40
    # The dot keeps newlines at the end of the target.
    target=$(readlink "$resolved/$name" && echo .) || exit
    rest=${target%?.}/$rest
    case $target in /*) resolved= ;; esac
  else
    resolved=$resolved/$name
  fi
done
printf %s "${resolved:-/}"
