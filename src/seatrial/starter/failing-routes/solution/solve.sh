#!/bin/bash
awk '$4 >= 500 && $4 <= 599 { sub(/\?.*/, "", $3); count[$3]++ }
     END { for (path in count) print count[path], path }' /app/logs/* |
  sort -k1,1nr -k2,2 >/app/failures.txt
