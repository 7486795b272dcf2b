#!/bin/sh
awk -v unit="$UNIT" '{ sum += $1 } END { print sum, unit }' numbers.txt >/tmp/total.txt
