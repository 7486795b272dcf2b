# Follows supervisor.sh in the script of a job that takes input. Further files in its folder:
#   input     a named pipe to the command. The supervisor gets its ends as 8 (write) and 9 (read)
#   hold      a named pipe, open as 7. A line in it ends the input
#   terminal  the name of the command's terminal, whose size is $rows by $cols
#   tap       a socket of terminal.py's
#   code.N    the exit code, as seen inside that terminal

# Between two requests the pipe would have no writer, which its reader takes for the end.
hold_input() {
  (read -r _ <&7) >/dev/null 2>&1 9<&- &
  exec 8>&-
}

# Copies between our pipes and a new terminal, in which the command then starts.
relay_terminal() {
  export SANDPLUG_SCRIPT="$job/script" SANDPLUG_FOLDER="$folder"
  if [ -p "$job/screen" ]; then
    exec cat "$job/screen" # The provider's own terminal, which the client connects to this pipe.
  elif command -v python3 >/dev/null; then
    export SANDPLUG_RELAY="$relay" # In an argument, `pkill -f` would find its words.
    exec python3 -ISc 'import os; exec(os.environ.pop("SANDPLUG_RELAY"))' /bin/sh "$job/script" in_terminal
  fi
  # shellcheck disable=SC2016
  SHELL=/bin/sh exec script -qc 'exec /bin/sh "$SANDPLUG_SCRIPT" in_terminal' /dev/null
}

# Stays beside the command for its exit code, which not every relay passes on.
in_terminal() {
  trap : HUP INT QUIT
  exec 3>&2 2>/dev/null
  stty sane rows "$rows" cols "$cols"
  stty iutf8
  tty >"$job/terminal"
  (exec 2>&3 3>&- && lead '')
  true >"$job/code.$?"
}
