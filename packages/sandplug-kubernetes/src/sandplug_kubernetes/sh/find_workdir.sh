# Prints the default working directory: the image's, else $1, else one that any user can make.

PATH=/usr/bin:/bin:$PATH
for folder in "${PWD%/}" "$1" "/tmp$1"; do
  [ "$folder" ] && mkdir -p "$folder" && { [ -w "$folder" ] || [ "$folder" = "$PWD" ]; } && break
done
printf %s "$folder"
