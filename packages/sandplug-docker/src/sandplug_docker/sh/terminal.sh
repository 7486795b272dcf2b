# Tells its pid, then starts a program once the client has sized the terminal and sent a line.
#   $@  the program and its arguments

tool() { PATH=$PATH:/usr/bin:/bin "$@"; }

tool stty -echo 2>/dev/null
echo "$$"
read -r _
tool stty echo 2>/dev/null
exec "$@"
