# shellcheck shell=bash
# Runs "$@" for a service that carries only text. Input is base64, each piece after a line with its
# length, and a length of 0 ends it. Output is lines of base64, between a line "<" and a line ">".

encode() {
  printf '\n<\n' # A login profile may have printed something.
  while piece=$(dd bs=65536 count=1 2>/dev/null | base64) && [ "$piece" ]; do echo "$piece"; done
  echo '>'
}

# This shell feeds the program itself, so the program's input ends whenever this shell does.
exec > >("$@" 2>/dev/null | encode)
program=$!
while read -r length && [ "$length" != 0 ]; do
  [ "$length" ] || continue
  read -r -N "$length" piece || break
  printf %s "$piece" | base64 -d || break
done
exec >&-
wait "$program"
