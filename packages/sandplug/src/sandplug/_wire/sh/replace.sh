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

# One stat serves both the file and its draft.
describe() {
  details=$(stat -c '%h %i %a %u:%g %s' "$path" "$draft") || exit
  # shellcheck disable=SC2086
  set -- $details
  links=$1 inode=$2 mode=$3 owner=$4 size=$5 draft_mode=$8 draft_owner=$9
}

begin() {
  trap clean_up EXIT
  trap 'exit 1' INT TERM
  open_draft
}

open_draft() {
  held='' draft='' backup='' links='' mode='' draft_mode='' folder=${path%/*}
  if [ ! -e "$path" ]; then
    draft=$folder/.sandplug-draft.$token
    return
  fi
  need_regular
  # A running program cannot be opened for writing, but it can be replaced.
  { true >>"$path"; } 2>/dev/null || case $({ true >>"$path"; } 2>&1) in
    *busy) ;;
    *) true >>"$path" || exit ;;
  esac
  lock_by_name
  [ -w "$folder/" ] || { open_state && folder=$mine; } || fail EACCES
  draft=$folder/.sandplug-draft.$token
  true >"$draft" || exit
  describe
  if [ "$links" -gt 1 ]; then
    rm -f "$held"
    held=
    lock "$inode" /tmp
    describe
  fi
  # Someone who may not read the file could have opened this draft.
  if [ $((0$draft_mode & ~0$mode & 077)) != 0 ]; then
    rm -f "$draft" && (umask 077 && true >"$draft") || exit
    draft_mode=
  fi
}

# The inode changes with every rename, so the lock goes by name, unless there are several.
lock_by_name() {
  name=${path##*/}
  [ "${#name}" -lt 200 ] || name=long
  lock "$name" "${path%/*}"
}

# Fails unless the file has the MD5 digest $1.
need_digest() {
  [ -f "$path" ] || fail EAGAIN
  digest=$(md5sum <"$path") || exit
  [ "${digest%% *}" = "$1" ] || fail EAGAIN
}

# $1 is the size of the draft, which the caller has checked, and $2 a mode to give it.
commit() {
  wanted=${2:-$mode}
  if [ "$links" ] && ! can_rename; then
    rewrite "$1"
    return
  fi
  [ "$draft_mode" = "$wanted" ] || chmod "$wanted" "$draft" || exit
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
  [ "$draft_owner" = "$owner" ] || chown "$owner" "$draft" 2>/dev/null
}

# Writes over the old bytes rather than freeing them, so that rolling back needs no new space.
rewrite() {
  backup=$draft.old
  (umask 077 && exec cat "$path" >"$backup") || exit
  trap '' INT TERM
  if ! overwrite "$draft" "$1"; then
    overwrite "$backup" "$size" || { echo "the old content is in $backup" >&2 && backup=; }
    exit 1
  fi
  [ "$wanted" = "$mode" ] || chmod "$wanted" "$path"
}

overwrite() { cat "$1" 1<>"$path" && truncate -s "$2" "$path"; }
