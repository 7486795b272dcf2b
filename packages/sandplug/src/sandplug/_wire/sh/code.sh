# Hands code to a persistent interpreter. This runs as an ordinary command, so at most once.
#   name      differs by sandbox and language
#   programs  the interpreters to look for; $kernel is the program that they run
#   token     separates the fields of the output, and names this call
. ./lock.sh

folder=${TMPDIR:-/tmp}/.sandplug-code.$name
path=$folder/

next_field() { printf '\n%s\n' "$token"; }

has_kernel() {
  read -r pid <"$folder/pid" && grep -q "sandplug-code.$name" "/proc/$pid/cmdline"
} 2>/dev/null

# Fields: what happened, stdout, stderr, the error, then a name and content for each file.
run_code() {
  [ -d "$folder" ] || mkdir -m 700 "$folder" 2>/dev/null
  [ -O "$folder" ] && [ ! -L "$folder" ] || exit
  lock code "$folder"
  trap 'rm -f "$held"' EXIT
  [ ! -s "$folder/busy" ] || interrupt # Its caller died while waiting.
  has_kernel || start_kernel
  list_files >"$folder/before"
  rm -f "$folder/result"
  cat >"$folder/code" && true >"$folder/out" && true >"$folder/err" || exit
  echo "$token" >"$folder/busy"
  # Held open until the end, so that the request waits for a kernel that is still starting.
  exec 4<>"$folder/requests"
  echo >&4
  await
  true >"$folder/busy"
  [ -e "$folder/result" ] || { printf 'lost ' && rm -f "$folder/pid"; }
  for part in out err result; do
    next_field
    excerpt "$folder/$part"
  done
  send_files
  true >"$folder/out"
  true >"$folder/err"
}

start_kernel() {
  [ ! -e "$folder/pid" ] || printf 'restarted '
  for program in $programs; do command -v "$program" >/dev/null && break; done
  command -v "$program" >/dev/null || { printf missing && exit; }
  rm -f "$folder/requests" "$folder/pid"
  mkfifo "$folder/requests" && printf %s "$kernel" >"$folder/kernel" || exit
  # Without this command's marker, session and ancestry, it survives when this command is killed.
  # shellcheck disable=SC2016
  (
    set -- "$folder" "$program"
    command eval "$sandplug_given" 2>/dev/null
    unset SANDPLUG_JOB
    export PYTHONUNBUFFERED=1 PYTHONIOENCODING=utf-8
    set -- /bin/sh -c 'echo $$ >"$0/pid"; exec "$1" "$0/kernel" "$0" >>"$0/out" 2>>"$0/err"' "$@"
    if command -v setsid >/dev/null; then
      setsid setsid "$@"
    else
      "$@" &
    fi </dev/null 4>&-
  ) | cat
  read -r pid <"$folder/pid" || exit
}

await() {
  timer='' naps=0
  if [ "$seconds" ]; then
    sleep "$seconds" >/dev/null 2>&1 &
    timer=$!
  fi
  while [ ! -e "$folder/result" ] && is_alive "$pid"; do
    if [ "$timer" ] && ! is_alive "$timer"; then
      printf 'timeout ' && interrupt
    elif [ "$((naps += 1))" -le 20 ]; then
      sleep 0.005
    elif [ "$(find "$folder/out" "$folder/err" -size +131072)" ]; then
      printf 'flood ' && interrupt
    else
      sleep 0.1
    fi
  done
  [ -z "$timer" ] || ! is_alive "$timer" || kill "$timer"
}

# The variables survive if the code gives way within three seconds.
interrupt() {
  has_kernel && [ ! -e "$folder/result" ] || return 0
  kill -INT "-$pid" || kill -INT "$pid"
  naps=0
  while [ ! -e "$folder/result" ] && is_alive "$pid"; do
    [ "$((naps += 1))" -lt 60 ] || kill -9 "-$pid" "$pid"
    sleep 0.05
  done
} 2>/dev/null

cancel() {
  read -r caller 2>/dev/null <"$folder/busy" && [ "$caller" = "$token" ] && interrupt
}

excerpt() {
  [ -s "$1" ] || return 0
  size=$(wc -c <"$1")
  if [ "$size" -le "$((half * 2))" ]; then
    head -c "$size" "$1"
  else
    head -c "$half" "$1"
    printf '\n[... %s bytes omitted ...]\n' "$((size - half * 2))"
    tail -c "$half" "$1"
  fi
}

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
