#!/bin/sh
umask 077 # Only root can fetch the reward.
if [ "$(cat /app/greeting.txt) $(stat -c %U /app/greeting.txt)" = "Hello, Ada agent" ]; then
  echo 1
else
  echo 0
fi >/logs/verifier/reward.txt
