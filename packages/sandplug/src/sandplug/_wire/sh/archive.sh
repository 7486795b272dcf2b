. ./once.sh
. ./paged.sh
. ./payload.sh
. ./paths.sh

unpack() {
  locate "$1/"
  make_parents
  enter "$path"
  case $source in /*) [ "$(payload | wc -c)" -eq "$length" ] || fail EPROTO ;; esac
  payload | tar -xpof -
}

make_link() {
  locate "$1"
  make_parents
  [ -L "$path" ] || [ ! -d "$path" ] || fail EISDIR
  ln -sfn -- "$2" "$path"
}

# Prints "link" or "file", or "tree" with the first $2 bytes of its archive as a second field.
survey() {
  locate "$1"
  if [ -L "$path" ]; then
    printf link
  elif [ -d "$path" ]; then
    enter "$path"
    printf tree
    next_field
    { { tar -cf - . || echo "tar failed" >&2; } 2>&4 | head -c "$2"; } 4>&2
  else
    need_file "$path"
    printf file
  fi
}

pack() {
  enter "$1"
  open_state || fail ENOSTATE
  tar -cf "$mine/$2.tar" . || { rm -f "$mine/$2.tar" && exit 1; }
  printf %s "$mine/$2.tar"
}
