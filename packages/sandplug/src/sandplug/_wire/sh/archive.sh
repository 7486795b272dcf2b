. ./once.sh
. ./paged.sh
. ./payload.sh
. ./paths.sh

# The payload names the folders that are about to be filled, outermost first, each ending in NUL.
# tar would write through a link that stands for one, and cannot write into a read-only one.
# shellcheck disable=SC2016
clear_way() {
  locate "$1"
  [ -d "$path" ] || return 0
  enter "$path"
  payload | xargs -0r sh -c 'for folder; do
    if [ -L "$folder" ]; then
      rm -f "$folder" || exit 255
    elif [ -d "$folder" ] && [ ! -w "$folder" ]; then
      chmod u+rwx "$folder" || exit 255
    fi
  done' sh
}

# A folder that has to be made gets the mode $2.
unpack() {
  locate "$1/"
  wanted=$2
  [ ! -d "$path" ] || wanted=
  make_parents
  enter "$path"
  case $source in /*) [ "$(payload | wc -c)" -eq "$length" ] || fail EPROTO ;; esac
  payload | tar -xpof - && { [ -z "$wanted" ] || chmod "$wanted" .; }
}

# The payload has "mode name" for each folder, ending in NUL.
# shellcheck disable=SC2016
seal() {
  enter "$1"
  payload | xargs -0r sh -c 'for each; do chmod "${each%% *}" "${each#* }" || exit 255; done' sh
}

make_link() {
  locate "$1"
  make_parents
  [ -L "$path" ] || [ ! -d "$path" ] || fail EISDIR
  ln -sfn -- "$2" "$path"
}

# GNU tar's 1 means that a file such as a log grew meanwhile, and that the archive is whole.
make_tar() { tar -cf "$1" . || { [ $? = 1 ] && tar --version 2>/dev/null | grep -q GNU; }; }

# Prints "link" or "file", or "tree" with the first $2 bytes of its archive as a second field.
survey() {
  locate "$1"
  if [ -L "$path" ]; then
    printf link
  elif [ -d "$path" ]; then
    enter "$path"
    printf tree
    next_field
    { { make_tar - || echo "tar failed" >&2; } 2>&4 | head -c "$2"; } 4>&2
  else
    need_file "$path"
    printf file
  fi
}

pack() {
  enter "$1"
  open_state || fail ENOSTATE
  make_tar "$mine/$2.tar" || { rm -f "$mine/$2.tar" && exit 1; }
  printf %s "$mine/$2.tar"
}
