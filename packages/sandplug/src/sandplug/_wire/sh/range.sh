. ./paged.sh
. ./paths.sh

# Fields: $4 blocks of $2 bytes from block $3 on, then a stamp that changes when the file does.
# With $5 the bytes go to a spool file, whose path takes their place.
read_range() {
  need_file "$1"
  before=
  [ "$3" != 0 ] || before=$(stamp) || exit
  if [ "$5" ]; then
    open_state || fail ENOSTATE
    copy_blocks "$@" >"$mine/$serial.range" || exit
    printf %s "$mine/$serial.range"
  else
    copy_blocks "$@" || exit
  fi
  next_field
  # A small file is read in one step. In a larger one, a stamp stands on each side of all reads.
  if [ "$before" ] && [ "${before%% *}" -le 4096 ]; then
    echo "$before"
  else
    after=$(stamp) || exit
    if [ "${before:-$after}" = "$after" ]; then echo "$after"; else echo "$after changing"; fi
  fi
}

stamp() { stat -L -c '%s %a %h %i %y' "$path"; }

# Prints the file's size, and the digest of that many bytes.
pin_version() {
  need_file "$1"
  size=$(stat -L -c %s "$path") && digest=$(head -c "$size" "$path" | md5sum) || exit
  printf '%s %s' "$size" "${digest%% *}"
}

# dd would take a short read, which files under /proc give, for a whole block.
copy_blocks() {
  if [ "$3" = 0 ]; then
    head -c "$(($2 * $4))" "$path"
  else
    dd if="$path" bs="$2" skip="$3" count="$4"
  fi
}
