# Hands code to a persistent interpreter. This runs as an ordinary command, so at most once.
#   name      differs by sandbox, language and interpreter
#   programs  the interpreters to look for, unless $program names one
#   kernel    the program that they run; the client sends it only once it is asked to
#   token     separates the fields of the output, and names this call
. ./lock.sh

next_field() { printf '\n%s\n' "$token"; }

is_ours() { [ -d "$1" ] && [ -O "$1" ] && [ ! -L "$1" ]; }

# Sets $folder to the first place for which the given test holds.
choose_folder() {
  for base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
    folder=$base/.sandplug-code.$name
    path=$folder/
    case $base in /*) "$1" "$folder" && return ;; esac
  done
  return 1
}

make_folder() {
  mkdir -m 700 "$1" 2>/dev/null
  is_ours "$1"
}

# No grep here takes -F, with which BusyBox stops at the first NUL.
is_kernel() { grep -q "${folder##*/}/kernel" "/proc/$pid/cmdline" 2>/dev/null; }

has_kernel() { { read -r pid <"$folder/pid"; } 2>/dev/null && is_kernel; }

kill_kernel() { kill -9 "-$pid" "$pid" 2>/dev/null; }

# Fields: what happened, stdout, stderr, the error, the report, then each file's name and content.
run_code() {
  # One that exists wins, as $TMPDIR may have been made since.
  choose_folder is_ours || choose_folder make_folder || {
    echo "no temporary folder can be written" >&2 && exit 1
  }
  lock code "$folder"
  trap 'rm -f "$held"' EXIT
  [ ! -s "$folder/busy" ] || { has_kernel && interrupt; } # Its caller died while waiting.
  if has_kernel; then
    open_pipes
    ! is_flooded || for part in out err; do drop_output "$folder/$part"; done
  else
    start_kernel
  fi
  list_files >"$folder/before"
  rm -f "$folder/result" "$folder/report" "$folder/interrupted"
  cat >"$folder/code" || exit
  echo "$token" >"$folder/busy"
  echo >&4
  await
  make_folder "$folder" # The code may have deleted it.
  true >"$folder/busy"
  if [ ! -e "$folder/result" ] || [ ! -s "$folder/pid" ]; then
    ! is_kernel || kill_kernel
    printf 'lost '
    true >"$folder/pid" # Empty: the kernel's end is known.
  fi
  [ ! -e "$folder/starting" ] || printf 'unstarted '
  drain_pipes
  send_stream "$folder/out"
  send_stream "$folder/err"
  next_field
  [ ! -s "$folder/result" ] || excerpt "$folder/result" 0
  next_field
  [ ! -e "$folder/result" ] || cat "$folder/report" 2>/dev/null
  send_files
}

# Held open until the end, so that the request waits for a kernel that is still starting, and the
# output is still stored after one that has died. A kernel of version 0.1 writes straight to files.
open_pipes() {
  exec 4<>"$folder/requests"
  [ ! -p "$folder/out.pipe" ] || exec 5<>"$folder/out.pipe" 6<>"$folder/err.pipe"
}

start_kernel() {
  if [ -z "$program" ]; then
    for program in $programs; do command -v "$program" >/dev/null && break; done
  fi
  case $program in '~'/*) program=$HOME/${program#*/} ;; esac
  found=$(command -v "$program") && [ -f "$found" ] && [ -x "$found" ] || { printf missing && exit; }
  [ "$kernel" ] || { printf needs-kernel && exit; }
  if [ -s "$folder/pid" ] || { [ ! -e "$folder/pid" ] && has_orphan; }; then printf 'restarted '; fi
  rm -f "$folder/requests" "$folder/pid" "$folder"/out* "$folder"/err*
  mkfifo "$folder/requests" "$folder/out.pipe" "$folder/err.pipe" || exit
  printf %s "$kernel" >"$folder/kernel" && true >"$folder/starting" || exit
  open_pipes
  # The streams are pipes, because opening /dev/stdout would empty a file. What nobody collects is
  # bounded by a limit on the file's size.
  # shellcheck disable=SC2016
  for part in out err; do
    detach 'exec <"$0.pipe" >/dev/null; cd /; trap "" XFSZ; ulimit -f 524288
      until cat >>"$0"; do echo "$1" >"$0"; echo 0 >"$0.seen"; sleep 0.05; done' \
      "$folder/$part" "$dropped"
  done
  # shellcheck disable=SC2016
  detach 'case $1 in */*) PATH=$(cd "${1%/*}/" && pwd):$PATH ;; esac
    echo $$ >"$0/pid"; exec "$1" "$0/kernel" "$0" >"$0/out.pipe" 2>"$0/err.pipe"' "$folder" "$program"
  read -r pid <"$folder/pid" || exit
}

# A kernel whose folder was deleted. It ends by itself once it sees its successor's pid.
has_orphan() { grep -q "sandplug-code[.]$name/kernel" /proc/[0-9]*/cmdline; } 2>/dev/null

# Runs a script, and waits until it has redirected its output. Without this command's marker,
# session and ancestry, it survives when this command is killed.
detach() {
  (
    command eval "$sandplug_given" 2>/dev/null
    unset SANDPLUG_JOB
    export PYTHONUNBUFFERED=1 PYTHONIOENCODING=utf-8
    exec </dev/null 2>/dev/null 4>&- 5>&- 6>&- 7>&-
    if command -v setsid >/dev/null; then
      exec setsid setsid /bin/sh -c "$@"
    else
      /bin/sh -c "$@" &
    fi
  ) | cat
}

dropped='[... earlier output was dropped ...]'

drop_output() { echo "$dropped" >"$1" && echo 0 >"$1.seen"; }

is_flooded() { [ "$(find "$folder/out" "$folder/err" -size +131072 2>/dev/null)" ]; }

await() {
  timer='' naps=0
  if [ "$seconds" ]; then
    sleep "$seconds" >/dev/null 2>&1 4>&- 5>&- 6>&- 7>&- &
    timer=$!
  fi
  while [ ! -e "$folder/result" ] && is_alive "$pid"; do
    if [ "$timer" ] && ! is_alive "$timer"; then
      printf 'timeout ' && interrupt
    elif [ "$((naps += 1))" -le 20 ]; then
      sleep 0.005
    elif [ "$naps" = 21 ]; then
      watch_caller
    elif is_flooded; then
      printf 'flood ' && interrupt
    else
      sleep 0.1
    fi
  done
  [ -z "$timer" ] || ! is_alive "$timer" || kill "$timer"
}

# Interrupts the code if this command is killed, which closes the pipe. Quick calls are spared it.
watch_caller() {
  rm -f "$folder/caller"
  mkfifo "$folder/caller" 2>/dev/null || return 0
  exec 7<>"$folder/caller"
  # shellcheck disable=SC2016
  detach 'exec <"$0/caller" >/dev/null; read -r _; cd "$0" && read -r caller <busy &&
    [ "$caller" = "$1" ] && [ ! -e result ] && grep -q "${0##*/}/kernel" "/proc/$2/cmdline" &&
    set -C && true >interrupted && { kill -INT "-$2" || kill -INT "$2"; }' "$folder" "$token" "$pid"
}

# The variables survive if the code gives way within three seconds.
interrupt() {
  [ ! -e "$folder/result" ] && is_kernel || return 0
  # Only once, as a second signal would cut the code's own cleaning up short.
  if (set -C && true >"$folder/interrupted") || [ ! -e "$folder/interrupted" ]; then
    kill -INT "-$pid" || kill -INT "$pid"
  fi
  naps=0
  while [ ! -e "$folder/result" ] && is_alive "$pid"; do
    [ "$((naps += 1))" -lt 60 ] || kill_kernel
    sleep 0.05
  done
} 2>/dev/null

cancel() {
  choose_folder is_ours || return 0
  read -r caller 2>/dev/null <"$folder/busy" && [ "$caller" = "$token" ] && has_kernel && interrupt
}

# Ends the kernels of each name in $names, whatever their interpreters, and what they have started.
reset_code() {
  for name in $names; do
    for base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
      for folder in "$base/.sandplug-code.$name"*; do
        is_ours "$folder" || continue
        ! has_kernel || kill_kernel # Frees the lock of a call that hangs.
        path=$folder/
        lock code "$folder"
        ! has_kernel || kill_kernel
        true >"$folder/pid"
        rm -f "$held"
      done
    done
  done
}

# Waits until all that was written so far is in the files. The client takes the marks out again.
# They end a line, because the cat of rust-coreutils holds back an unfinished one.
drain_pipes() {
  [ -p "$folder/out.pipe" ] && [ -p "$folder/err.pipe" ] || return 0
  printf '<sandplug-drained %s>\n' "$token" >&5
  printf '<sandplug-drained %s>\n' "$token" >&6
  naps=0
  for part in out err; do
    until grep -q "drained $token>" "$folder/$part" 2>/dev/null; do
      [ "$((naps += 1))" -lt 300 ] || { printf 'undrained ' && return; }
      sleep 0.01
    done
  done
}

# Goes on from where the last call stopped, so that what was printed in between is not lost.
send_stream() {
  next_field
  [ -s "$1" ] || return 0
  { read -r seen <"$1.seen"; } 2>/dev/null || seen=0
  excerpt "$1" "${seen:-0}"
  if [ "$size" -gt "$half" ]; then true >"$1" && size=0; fi
  echo "$size" >"$1.seen"
}

# Prints the file $1 from the offset $2, and sets $size.
excerpt() {
  size=$(($(wc -c <"$1")))
  [ "$2" -le "$size" ] || set -- "$1" 0
  if [ "$((size - $2))" -le "$((half * 2))" ]; then
    tail -c "+$(($2 + 1))" "$1" | head -c "$((size - $2))"
  else
    tail -c "+$(($2 + 1))" "$1" | head -c "$half"
    printf '\n[... %s bytes omitted ...]\n' "$((size - $2 - half * 2))"
    tail -c "$half" "$1"
  fi
} 2>/dev/null

list_files() {
  find . -xdev \( -name '.?*' -o -name __pycache__ -o -name node_modules -o -name '*
*' \) -prune -o -type f -exec stat -c '%s %i %y %n' {} + 2>/dev/null
}

send_files() {
  list_files | awk -v before="$folder/before" '
    BEGIN { while ((getline line <before) > 0) known[line] = 1 }
    !($0 in known)' | while IFS= read -r record; do
    size=${record%% *} file=./${record#* ./}
    next_field
    if [ "$size" -le "$room" ] && [ "$((count -= 1))" -ge 0 ] && [ -r "$file" ]; then
      room=$((room - size))
      printf %s "$file"
      next_field
      head -c "$size" "$file"
    else
      printf '!%s' "$file"
      next_field
    fi
  done
}
