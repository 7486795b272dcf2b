. ./paged.sh
. ./payload.sh

# The numbers of the payload's first $2 lines that match the extended expression $1.
match_lines() {
  found=$(payload | grep -anE -m "$2" -e "$1")
  [ $? -le 1 ] || exit
  printf %s "$found" | cut -d : -f 1
}
