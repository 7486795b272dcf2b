# A record is "mode size time path//" and a newline. No name can hold "//", so any name is safe.
. ./paged.sh
. ./paths.sh

textual=1
record='%f %s %Y %n//'

# One stat is quicker than find and head, but fails on a link that dangles.
list_folder() {
  locate "$1"
  if [ -z "$again" ] && describe_few 2>/dev/null; then
    body="$PWD$newline$token$newline$records$newline$token${newline}0 "
    send_as_text && return
  fi
  paged list_entries "$1" "$2" '.// 1'
}

describe_few() {
  case $path/ in */../*) return 1 ;; esac
  cd "$path" && can_read . || return
  for wildcard in '*' '.[!.]*' '..?*'; do
    # shellcheck disable=SC2086
    set -- .//$wildcard "$@"
    [ -e "$1" ] || [ -L "$1" ] || shift
  done
  [ $# -le 1000 ] && records=$(stat -Lc "$record" "$@")$newline
}

# Fields: the folder, then at most $2 bytes of records for the selections that follow.
# Each is the quoted words for a start, a depth and the tests of find.
# A link has a second record, for its target, unless it dangles.
list_entries() {
  enter "$1"
  can_read . || fail EACCES
  printf %s "$PWD"
  next_field
  limit=$2 is_busybox=
  shift 2
  [ $# = 1 ] || has_gnu_find || is_busybox=1
  for selection; do eval "list_records $selection"; done | head -c "$limit"
}

# BusyBox has no -printf.
has_gnu_find() { find . -maxdepth 0 -printf '' 2>/dev/null; }

# Not %Ts, for which find looks up the time zone again for each file.
list_records() {
  start=$1 depth=$2
  shift 2
  is_there "$start" || return 0
  if [ -z "$is_busybox" ]; then
    walk "$@" ! -type l -printf '=%y %s %.12T@ %p//\n' -o -type l "$@" && return
    has_gnu_find && return
    forget_complaints
  fi
  walk "$@" ! -type l -exec stat -c "$record" {} + -o -type l "$@" || :
}

# The tests stand twice because BusyBox never runs an "-exec +" that is inside parentheses.
# shellcheck disable=SC2016
walk() {
  find "$start" -mindepth 1 -maxdepth "$depth" "$@" \
    -exec sh -c 'stat -c "$0" "$@"; stat -Lc "$0" "$@" 2>/dev/null; :' "$record" {} +
}

stat_path() {
  need_path "$1"
  case $path/ in */../*)
    if [ -d "$path" ]; then
      enter "$path"
      path=$PWD
    else
      name=${path##*/}
      enter "${path%/*}/"
      path=$PWD/$name
    fi
    ;;
  esac
  stat -L -c '%f %s %Y %n' "$path"
}
