. ./replace.sh

# $2 is a mode to set. With $3, only a file that still has that MD5 digest is replaced.
write_file() {
  locate "$1"
  case $path in */) fail EISDIR ;; esac
  follow_link
  make_parents
  begin
  [ -z "$3" ] || need_digest "$3"
  receive "$draft"
  commit "$length" "$2"
}
