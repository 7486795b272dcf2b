# Checks that fail with the error that the kernel would give.

# Sets $path. Being absolute, it can never be taken for an option.
locate() {
  case $1 in
    /*) path=$1 ;;
    \~ | \~/*) find_home && path=$home${1#?} ;;
    *) path=${workdir%/}/$1 ;;
  esac
}

# The client sets $home if the sandbox's variables give one.
find_home() {
  home=${home:-$HOME}
  [ "$home" ] || home=$(awk -F : -v uid="$(id -u)" '$3 == uid { print $6; exit }' /etc/passwd)
  case $home in /*) ;; *) fail ENOENT ;; esac
}

# The kernel is asked, as BusyBox's test says yes to any root, even one without capabilities.
can_read() { { true <"$1"; } 2>/dev/null; }

# Fails if something above $path explains why it cannot be reached.
check_parents() {
  above=$path
  while [ "$above" ] && [ ! -e "$above" ]; do
    [ ! -L "$above" ] || case $(stat -L "$above" 2>&1) in *ymbolic\ link*) fail ELOOP ;; esac
    above=${above%/*}
  done
  [ -d "$above/" ] || fail ENOTDIR
  [ -e "$above/." ] || fail EACCES
}

need_path() {
  locate "$1"
  [ -e "$path" ] && return
  check_parents
  fail ENOENT
}

need_regular() {
  [ ! -d "$path" ] || fail EISDIR
  [ -f "$path" ] || fail ENOTREG
}

need_file() {
  need_path "$1"
  need_regular
  can_read "$path" || fail EACCES
}

# Whether the folder $1 is there. If a closed folder hides the answer, that is said.
is_there() {
  [ -d "$1" ] && return
  above=$1
  until [ -e "$above" ] || [ "$above" = . ]; do above=${above%/*}; done
  [ ! -d "$above" ] || [ -e "$above/." ] || echo "$above: Permission denied" >&2
  return 1
}

# Only the kernel knows where "link/.." leads.
enter() {
  need_path "$1"
  [ -d "$path" ] || fail ENOTDIR
  case $path/ in
    */../*) cd -P "$path" ;;
    *) cd "$path" ;;
  esac 2>/dev/null || fail EACCES
}

make_parents() {
  [ -d "${path%/*}/." ] && return
  check_parents
  mkdir -p "${path%/*}" || exit
}
