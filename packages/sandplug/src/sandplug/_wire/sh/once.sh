# Runs a change at most once, however often its request arrives.
. ./state.sh
. ./alive.sh

# Leaves the first run's exit code in $code and what it printed in $result.
once() {
  if [ -z "$claim" ]; then
    attempt "$@"
  elif [ "$again" ] && [ "$known" ] && [ -z "$optional" ] && ! find_state; then
    code=1 result=errno:ESTALE # Our claims were deleted, perhaps by the first copy of this.
  elif open_state && take_claim; then
    if is_settled; then
      code=1 result=errno:ESTALE
    else
      attempt "$@"
    fi
    printf '%s %s\n.\n' "$code" "$result" >>"$mine/$claim"
  elif [ -e "$mine/$claim" ]; then
    recall
  elif [ "$optional" ]; then
    attempt "$@"
  else
    code=1 result=errno:ENOSTATE
  fi 2>/dev/null
}

attempt() {
  result=$("$@" 2>&1)
  code=$?
}

take_claim() {
  set -C
  true >"$mine/$claim"
  taken=$?
  set +C
  [ "$taken" = 0 ] || return
  echo "$self" >>"$mine/$claim" || :
}

is_settled() {
  for entry in "$mine"/floor.*; do
    [ "$claim" -lt "${entry##*.}" ] && return
  done
  return 1
}

recall() {
  misses=0
  while [ "$misses" -lt 20 ]; do
    read -r holder <"$mine/$claim" && is_alive "$holder" || misses=$((misses + 1))
    result=$(sed 1d "$mine/$claim")
    case $result in [0-9]*"$newline.")
      code=${result%% *} result=${result#* }
      result=${result%??}
      return
      ;;
    esac
    sleep 0.05
  done
  code=1 result=errno:ESTALE
}

recount() {
  [ "$code" = 0 ] || exec >&2
  printf %s "$result"
  return "$code"
}

change() {
  # A dropped connection must not stop a change half-way.
  trap '' HUP
  once "$@"
  body="$result$newline$token${newline}0 "
  [ "$code" = 0 ] && send_as_text || reply recount
}
