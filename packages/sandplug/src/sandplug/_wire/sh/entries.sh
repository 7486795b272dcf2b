# Making and removing folder entries.
. ./once.sh
. ./paths.sh

make_folder() {
  locate "$1"
  if [ -e "$path" ] || [ -L "$path" ]; then
    [ "$3" ] && [ -d "$path" ] || fail EEXIST
  else
    check_parents
    mkdir ${2:+-p} "$path" || { [ "$3" ] && [ -d "$path" ]; }
  fi
}

remove_path() {
  locate "$1"
  [ -L "$path" ] || need_path "$1"
  if [ -L "$path" ] || [ ! -d "$path" ]; then
    rm -f "$path"
  elif [ -z "$2" ]; then
    rmdir "$path"
  else
    # Read-only folders, as in Go's module cache, would stop rm half-way.
    rm -rf "$path" 2>/dev/null || {
      chmod -R u+rwX "$path" 2>/dev/null
      rm -rf "$path"
    }
  fi
}
