. ./replace.sh

# The payload is the old text, of $4 bytes, and then the new. $2 is the program in edit.awk.
# Prints "replaced N", "found N" when that is not what was asked for, or "defer".
edit_file() {
  need_file "$1"
  follow_link
  begin
  [ "$size" -le "$6" ] || fail EFBIG
  set -- -v all="$3" -v span="$4" -v ascii="$5" -v size="$size" -v sent="$length" "$2"
  export DRAFT="$draft"
  # A large file is read in lines, where BusyBox would take a NUL for a line's end.
  if is_inline_text && [ "$size" -le 2000000 ]; then
    verdict=$(TEXTS=${source#?} awk "$@" <"$path")
  else
    verdict=$({ payload && printf '\001' && tr '\000' '\001' <"$path"; } | awk -v piped=1 "$@")
  fi || exit
  case $verdict in replaced*) commit "${verdict##* }" || exit ;; esac
  echo "$verdict"
}
