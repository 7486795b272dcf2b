# Hangs up a terminal when this script's input ends, as it does when the client closes or dies.
#   $1  the pid of the terminal's first process

# The open file belongs to that very process: it cannot be read once another has taken the pid.
exec 3<"/proc/$1/stat"
read -r _
read -r _ <&3 && kill -HUP "$1"
