. ./replace.sh

# $2 is the program in edit.awk. $3, or else the payload, is the old text and then the new; the old
# has $5 bytes and both have $6. $7 says that both are ASCII, and $8 is the largest size of file.
# Prints "replaced N SIZE", "found N" when that is not what was asked for, or "defer".
edit_file() {
  need_file "$1"
  follow_link
  begin
  [ "$size" -le "$8" ] || fail EFBIG
  export FILE="$path" DRAFT="$draft" TEXTS="$3"
  set -- -v all="$4" -v span="$5" -v sent="$6" -v ascii="$7" -v most="$8" -v size="$size" "$2"
  if [ "$TEXTS" ]; then verdict=$(awk "$@"); else verdict=$(payload | awk "$@"); fi || exit
  case $verdict in
    full) fail ENOSPC ;;
    replaced*) commit "${verdict##* }" || exit ;;
  esac
  echo "$verdict"
}
