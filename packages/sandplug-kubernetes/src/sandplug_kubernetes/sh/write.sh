# Writes the next $2 bytes of standard input to the file $1, and then says "done".

PATH=/usr/bin:/bin:$PATH
head -c "$2" >"$1" && chmod 644 "$1" && printf "done"
