. ./replace.sh

# The payload is the old and the new text, each ending in \001. $2 is the program in edit.awk.
# Prints "replaced N", "found N" when that is not what was asked for, or "defer".
edit_file() {
  need_file "$1"
  follow_link
  begin
  [ "$size" -le "$5" ] || fail EFBIG
  verdict=$({ payload && tr '\000' '\001' <"$path"; } |
    DRAFT=$draft awk -v all="$3" -v ascii="$4" -v size="$size" "$2") || exit
  case $verdict in replaced*) commit "${verdict##* }" || exit ;; esac
  echo "$verdict"
}
