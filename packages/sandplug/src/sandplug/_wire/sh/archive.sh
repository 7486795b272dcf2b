. ./once.sh
. ./paged.sh
. ./payload.sh
. ./paths.sh

# tar would cut a file short before it knows whether the new one fits. So the whole tree goes into
# a draft, whose entries then take their places by renames. A new folder gets the mode $2.
unpack() {
  locate "$1/"
  wanted=$2 mounts=
  [ ! -d "$path" ] || wanted=
  make_parents
  enter "$path"
  case $source in /*) [ "$(payload | wc -c)" -eq "$length" ] || fail EPROTO ;; esac
  spare=.sandplug-draft.$token draft=./.sandplug-draft.$token staged=
  [ -w . ] || { open_state && draft=$mine/$spare mounts=some; } || fail EACCES
  trap 'rm -rf "$draft" "$staged"' EXIT
  trap 'exit 1' INT TERM
  mkdir "$draft" || exit
  payload | tar -xpof - -C "$draft" || {
    # GNU tar does not say why it wrote only a part.
    head -c 8192 /dev/zero | cat >"$draft/$spare"
    exit 1
  }
  merge .
  [ -z "$wanted" ] || chmod "$wanted" .
}

is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

# Moves the entries of the draft's folder $1 into the real one. They gather in "$@", after $1.
merge() {
  for entry in "$draft/$1"/* "$draft/$1"/.[!.]* "$draft/$1"/..?*; do
    [ -e "$entry" ] || [ -L "$entry" ] || continue
    old=$1/${entry##*/}
    if is_folder "$old" && is_folder "$entry"; then
      [ "$mounts" ] || find_mounts
      modes=$(stat -c %a "$entry" "$old") || exit
      [ "${modes%"$newline"*}" = "${modes#*"$newline"}" ] || chmod "${modes%"$newline"*}" "$old"
      merge "$old"
      continue
    elif is_folder "$old"; then
      rmdir "$old" || exit
    elif is_folder "$entry" && { [ -e "$old" ] || [ -L "$old" ]; }; then
      rm -f "$old" || exit
    fi
    set -- "$@" "$entry"
    [ $# -lt 300 ] || { move_in "$@" && set -- "$1"; }
  done
  [ $# = 1 ] || move_in "$@"
}

# Sets $mounts to "some" if there may be a mount point under the current folder.
find_mounts() {
  mounts=some
  cd -P . || exit
  case $PWD in / | *[!!-~]* | *\\*) return ;; esac # The kernel writes such names in another way.
  grep -qF " $PWD/" /proc/self/mountinfo 2>/dev/null
  [ $? != 1 ] || mounts=none
}

# Across a mount, mv removes the old file and then copies. So the copy is made beside it first.
move_in() {
  into=$1
  shift
  if [ "$mounts" = some ]; then
    staged=$into/$spare.copy
    mkdir "$staged" && mv "$@" "$staged" || exit
    for moved; do
      shift
      set -- "$@" "$staged/${moved##*/}"
    done
  fi
  mv -f "$@" "$into/" || exit
  [ -z "$staged" ] || rmdir "$staged"
}

# The payload has "mode name" for each folder, ending in NUL.
# shellcheck disable=SC2016
seal() {
  enter "$1"
  payload | xargs -0r sh -c 'for each; do chmod "${each%% *}" "${each#* }" || exit 255; done' sh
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
