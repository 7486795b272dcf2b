# Reads the files of a patch, and changes all of them or none. A failure says "at N", for path N.
. ./paged.sh
. ./replace.sh

# $1 is the folder that must be there. Three fields for each file after $2: its path; if it exists,
# "[link] size mode identity"; and its content, for as long as $2 bytes last.
read_files() {
  index=0 room=$2
  exec 5>&2 # dash undoes the caller's redirections before it runs a trap.
  trap '[ $? = 0 ] || printf "\nat %s\n" "$index" >&5' EXIT
  need_path "$1/"
  shift 2
  for file; do
    index=$((index + 1))
    locate "$file"
    printf %s "$path"
    next_field
    if [ -e "$path" ]; then
      need_file "$path"
      details=$(stat -Lc '%s %a %d:%i' "$path") || exit
      [ ! -L "$path" ] || printf 'link '
      printf %s "$details"
      next_field
      size=${details%% *}
      [ "$size" -gt "$room" ] || { room=$((room - size)) && head -c "$size" "$path"; } || exit
    else
      find_above
      [ -f "$above" ] || check_parents # The patch may be about to delete that file.
      next_field
    fi
    next_field
  done
}

# Sets $above to the nearest path above $path that exists.
find_above() {
  above=${path%/*}
  while [ "$above" ] && [ ! -e "$above" ]; do above=${above%/*}; done
}

# Four arguments for each file: its path, its digest unless it is new, its size unless it is to go,
# and a mode or nothing. The payload is the new contents, one after another.
# First every file is locked and checked, and gets a draft and a copy. Only then is any replaced.
write_files() {
  request=$token count=$(($# / 4)) index=0 opened=0 offset=0 contents='' finished=''
  held='' draft='' backup='' copy='' step='' existing=''
  exec 5>&2
  trap 'end_patch 2>&5' EXIT
  trap 'exit 1' INT TERM
  if [ "$count" -gt 1 ]; then
    open_state || fail ENOSTATE
    contents=$mine/$serial.patch
    receive "$contents"
  fi
  while [ $# -gt 0 ]; do
    token=${request}x$index step='' copy='' existing='' new_size=$3 new_mode=$4
    held='' draft='' backup='' links=''
    locate "$1"
    if [ "$3" ]; then prepare_write "$2"; else prepare_removal "$2"; fi
    save_file
    index=$((index + 1)) opened=$index
    shift 4
  done
  trap '' INT TERM
  index=0
  while [ "$index" -lt "$count" ]; do
    load_file
    if [ "$step" != removed ]; then
      commit "$new_size" "$new_mode" || exit
      step=written
    fi
    save_file
    index=$((index + 1))
  done
  finished=1
}

prepare_write() {
  follow_link
  find_above
  existing=${#above}
  make_parents
  open_draft
  if [ "$1" ]; then need_digest "$1"; else [ ! -e "$path" ] || fail EAGAIN; fi
  if [ "$contents" ]; then
    # tail is cut off by design; the size shows any real failure.
    tail -c "+$((offset + 1))" "$contents" 2>/dev/null | head -c "$new_size" >"$draft" || exit
    [ "$(wc -c <"$draft")" -eq "$new_size" ] || fail ENOSPC
    offset=$((offset + new_size))
  else
    receive "$draft"
  fi
  # The last file is never rolled back, as nothing can fail after it.
  if [ "$1" ] && [ "$index" -lt $((count - 1)) ]; then
    copy=$draft.before
    (umask 077 && exec cat "$path" >"$copy") || exit
  fi
}

# The file steps aside at once, so that a folder can take its name.
prepare_removal() {
  lock_by_name
  need_digest "$1"
  mv -f "$path" "${path%/*}/.sandplug-removed.$token" || exit
  copy=${path%/*}/.sandplug-removed.$token step=removed
}

# sh has no arrays, so each file's variables are kept under names that end in its number.
file_variables='path folder held draft backup copy step existing links mode owner size'
file_variables="$file_variables draft_mode draft_owner new_size new_mode"

save_file() { for variable in $file_variables; do eval "${variable}_$index=\$$variable"; done; }

load_file() { for variable in $file_variables; do eval "$variable=\$${variable}_$index"; done; }

# Backwards, so that a new folder is gone before the file whose name it took comes back.
end_patch() {
  trap '' INT TERM
  if [ -z "$finished" ]; then
    printf '\nat %s\n' "$index" >&2
    save_file
    [ "$index" -lt "$opened" ] || opened=$((index + 1))
  fi
  while [ "$opened" -gt 0 ]; do
    opened=$((opened - 1)) index=$opened
    load_file
    [ "$finished" ] || roll_back || { echo "the old content is in $copy" >&2 && copy=; }
    [ -z "$held$draft$backup$copy" ] || rm -f "$draft" "$backup" "$copy" "$held"
    [ "$finished" ] || remove_new_folders
  done
  [ -z "$contents" ] || rm -f "$contents"
}

roll_back() {
  case $step in
    removed) mv -f "$copy" "$path" ;;
    written) if [ "$links" ]; then put_back; else rm -f "$path"; fi ;;
  esac
}

put_back() { overwrite "$copy" "$size" && { [ -z "$new_mode" ] || chmod "$mode" "$path"; }; }

remove_new_folders() {
  above=${path%/*}
  while [ "$existing" ] && [ "${#above}" -gt "$existing" ] && rmdir "$above" 2>/dev/null; do
    above=${above%/*}
  done
}
