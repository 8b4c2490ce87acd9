#!/bin/bash
cat >/app/prune <<'SCRIPT'
#!/bin/bash
[[ -d $1 && $2 =~ ^[0-9]+$ ]] || exit 2
find "$1" -maxdepth 1 -type f -name '*.bak' -printf '%T@ %p\0' |
  sort -zrn | tail -zn "+$((10#$2 + 1))" | cut -zd' ' -f2- | xargs -0r rm --
SCRIPT
chmod +x /app/prune
