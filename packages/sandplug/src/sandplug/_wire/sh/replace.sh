# Replaces a file's content all at once. Between begin and commit, the caller fills $draft.
. ./once.sh
. ./payload.sh
. ./paths.sh
. ./lock.sh

clean_up() { [ -z "$held$draft$backup" ] || rm -f "$draft" "$backup" "$held"; }

follow_link() {
  [ -L "$path" ] || return 0
  [ -e "$path" ] || check_parents
  # Step by step: BusyBox's readlink -f resolves a dangling link from the wrong folder.
  while [ -L "$path" ]; do
    target=$(readlink "$path" && echo .) || fail ENOENT
    target=${target%??}
    case $target in /*) path=$target ;; *) path=${path%/*}/$target ;; esac
  done
}

describe() {
  details=$(stat -c '%h %i %a %u:%g %s' "$path") || exit
  # shellcheck disable=SC2086
  set -- $details
  links=$1 inode=$2 mode=$3 owner=$4 size=$5
}

begin() {
  held='' draft='' backup='' links=''
  trap clean_up EXIT
  trap 'exit 1' INT TERM
  folder=${path%/*}
  if [ -e "$path" ]; then
    need_regular
    # A running program cannot be opened for writing, but it can be replaced.
    { true >>"$path"; } 2>/dev/null || case $({ true >>"$path"; } 2>&1) in
      *busy) ;;
      *) true >>"$path" || exit ;;
    esac
    # The inode changes with every rename, so the lock goes by name, unless there are several.
    name=${path##*/}
    [ "${#name}" -lt 200 ] || name=long
    lock "$name" "$folder"
    describe
    if [ "$links" -gt 1 ]; then
      rm -f "$held"
      held=
      lock "$inode" /tmp
      describe
    fi
    [ -w "$folder/" ] || { open_state && folder=$mine; } || fail EACCES
    umask "$(((~0$mode >> 6) & 5))$(((~0$mode >> 3) & 7))$((~0$mode & 7))"
  fi
  draft=$folder/.sandplug-draft.$token
}

# $1 is the size that the draft must have, and $2 a mode to give it.
commit() {
  wanted=${2:-$mode}
  if [ "$links$2" ]; then
    details=$(stat -c '%s %a %u:%g' "$draft") || exit
    # shellcheck disable=SC2086
    set -- "$1" $details
    [ "$1" = "$2" ] || fail ENOSPC
    if [ "$links" ] && ! can_rename "$4"; then
      rewrite "$1"
      return
    fi
    [ "$3" = "$wanted" ] || chmod "$wanted" "$draft" || exit
  fi
  if [ -z "$links" ]; then
    mv -f "$draft" "$path" || exit
  elif ! mv -f "$draft" "$path" 2>/dev/null; then
    rewrite "$1" # A file that is a mount point cannot be renamed over.
    return
  fi
  draft=
}

can_rename() {
  [ "$links" = 1 ] && [ "$folder" = "${path%/*}" ] || return
  [ "$1" = "$owner" ] || chown "$owner" "$draft" 2>/dev/null
}

# Writes over the old bytes rather than freeing them, so that rolling back needs no new space.
rewrite() {
  backup=$draft.old
  cat "$path" >"$backup" || exit
  trap '' INT TERM
  if ! overwrite "$draft" "$1"; then
    overwrite "$backup" "$size" || { echo "the old content is in $backup" >&2 && backup=; }
    exit 1
  fi
  [ "$wanted" = "$mode" ] || chmod "$wanted" "$path"
}

overwrite() { cat "$1" 1<>"$path" && truncate -s "$2" "$path"; }
