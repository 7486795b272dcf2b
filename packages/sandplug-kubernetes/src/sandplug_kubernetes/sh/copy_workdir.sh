# Makes a working directory of the user's own in the volume $2, from the image's folder $1.

PATH=/usr/bin:/bin:$PATH
mkdir -p "$2/files" || exit
[ ! -d "$1" ] || cp -RPp "$1/." "$2/files" || exit
chmod u+rwx "$2/files"
