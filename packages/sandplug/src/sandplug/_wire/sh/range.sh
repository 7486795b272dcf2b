. ./paged.sh
. ./paths.sh

# Fields: $4 blocks of $2 bytes from block $3 on, then a stamp that changes when the file does.
# With $5 the bytes go to a spool file, whose path takes their place.
read_range() {
  need_file "$1"
  if [ "$5" ]; then
    open_state || fail ENOSTATE
    copy_blocks "$@" >"$mine/$serial.range" || exit
    printf %s "$mine/$serial.range"
  else
    copy_blocks "$@" || exit
  fi
  next_field
  stat -L -c '%s %a %h %i %y' "$path"
}

# dd would take a short read, which files under /proc give, for a whole block.
copy_blocks() {
  if [ "$3" = 0 ]; then
    head -c "$(($2 * $4))" "$path"
  else
    dd if="$path" bs="$2" skip="$3" count="$4"
  fi
}
