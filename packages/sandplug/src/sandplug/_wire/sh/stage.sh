# Collects a payload that is too large for one request.
. ./state.sh

open_stage() {
  open_state && mkdir -p "$mine/$serial.stage" || fail ENOSTATE
  printf %s "$mine/$serial.stage"
}
