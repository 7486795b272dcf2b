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
    mkdir "$staged" || exit
    move_all "$staged" "$@"
    for moved; do
      shift
      set -- "$@" "$staged/${moved##*/}"
    done
  fi
  move_all "$into" "$@"
  [ -z "$staged" ] || rmdir "$staged"
}

# rust-coreutils' mv takes a link that dangles only if it is given the new name in full.
move_all() {
  to=$1
  shift
  mv -f "$@" "$to/" 2>/dev/null && return
  for moved; do
    [ -e "$moved" ] || [ -L "$moved" ] || continue
    new=$to/${moved##*/}
    [ ! -L "$new" ] || [ ! -d "$new" ] || rm -f "$new" || exit # mv would go through that link.
    mv -f "$moved" "$new" || exit
  done
}

# The payload has "mode name" for each folder, ending in NUL.
# shellcheck disable=SC2016
seal() {
  enter "$1"
  payload | xargs -0r sh -c 'for each; do chmod "${each%% *}" "${each#* }" || exit 255; done' sh
}

# Runs find with these arguments on what the quoted tests in $excluded leave of the current folder.
find_kept() { eval "find .// -mindepth 1 ${excluded:+$excluded -prune -o} \"\$@\""; }

# Prints an archive, or with exclusions several in a row. GNU tar's 1 means that a file changed
# meanwhile, and that the archive is whole.
# shellcheck disable=SC2016
make_tar() {
  run_tar='tar -cf - "$@" || { [ $? = 1 ] && tar --version 2>/dev/null | grep -q GNU; } || exit 255'
  if [ "$excluded" ]; then
    # The pipe hides a failure of find, so tar is then given a name that it must fail on.
    { printf '.\0' && find_kept -print0 || printf 'unread.%s\0' "$token"; } |
      xargs -0 sh -c "$run_tar" sh --no-recursion
  else
    sh -c "$run_tar" sh .
  fi
}

stamps() { find_kept -type f -exec stat -c '%i %s %z' {} + 2>/dev/null; }

# Prints "path//" for each file whose stamp is not in $before: tar may have packed a mix of two
# versions of it. The client fetches these again.
# shellcheck disable=SC2046
changed_files() {
  after=$(stamps)
  [ "$after" != "$before" ] || return 0
  set -- $(printf '%s\n\n%s\n' "$before" "$after" |
    awk '!NF { later = 1; next } !later { old[$0] } later && !($0 in old) { print "-o -inum", $1 }')
  [ $# -le 600 ] || fail EAGAIN
  [ $# -gt 0 ] || return 0
  shift
  find_kept -type f \( "$@" \) -exec sh -c 'printf "%s//\n" "$@"' sh {} + 2>/dev/null || :
}

# Prints "link" or "file". For a folder the fields are "tree", the first $2 bytes of its archive,
# and the files that changed meanwhile. $3 is the tests for what to leave out.
survey() {
  locate "$1"
  excluded=$3
  if [ -L "$path" ]; then
    printf link
  elif [ -d "$path" ]; then
    enter "$path"
    printf tree
    next_field
    before=$(stamps)
    # The verdict comes first, since a long complaint is cut.
    { said=$(make_tar 2>&1 >&4 4>&-) || printf 'tar failed\n%s\n' "$said" >&2; } 4>&1 | head -c "$2"
    next_field
    changed_files
  else
    need_file "$path"
    printf file
  fi
}

# Fields: the path of the archive, and the files that changed meanwhile.
pack() {
  enter "$1"
  excluded=$3
  open_state || fail ENOSTATE
  before=$(stamps)
  said=$(make_tar 2>&1 >"$mine/$2.tar") || { rm -f "$mine/$2.tar" && echo "$said" >&2 && exit 1; }
  printf %s "$mine/$2.tar"
  next_field
  changed_files
  printf . # A change's answer loses its final newlines.
}
