# The shell that stays open in a sandbox. It reads this file, then one `_st_run` line for each
# command, from standard input. It uses builtins alone, since the agent may remove any program.
# Its names have a prefix, so that they collide with none of the image's variables.

exec 3>&2 2>/dev/null
unset SHLVL
_st_seen=/proc/1 _st_self=/proc/$BASHPID

# [_st_in_place=1] _st_run MARK DIRECTORY COMMAND [NAME=VALUE]...
# Standard output: MARK PID \n OUTPUT MARK STATUS HELD \n. Standard error: OUTPUT MARK \n.
_st_run() {
  set -m # A process group of its own, and no ignored SIGINT.
  {
    printf '%s%d\n' "$1" "$BASHPID"
    cd -- "$2" 2>/dev/null || echo "[cannot enter $2, so this runs in $PWD]" >&2
    unset OLDPWD
    for _st_pair in "${@:4}"; do export -- "$_st_pair"; done
    [[ $_st_in_place ]] && { unset _st_in_place; eval -- "$3"; exit; }
    # The kernel limits one argument to 128 KiB, and a character may take four bytes.
    ((${#3} < 32000)) && exec -a bash "$BASH" -c -- "$3"
    exec -a bash "$BASH" -c 'eval -- "$(</dev/fd/3)"' 3<<<"$3"
  } <>/dev/null 2>&3 3>&- &
  set +m
  wait $!
  _st_status=$?
  _st_held
  printf '%s%d %d\n' "$1" "$_st_status" "$((! $?))"
  printf '%s\n' "$1" >&3
}

# Succeeds if a new process has our pipes open: its output would mix with the next command's.
_st_held() {
  local _st_process _st_file _st_now _st_round _st_raced
  for _st_round in 1 2 3; do
    _st_now=' ' _st_raced=
    for _st_process in /proc/[0-9]*; do
      _st_now+="$_st_process "
      [[ $_st_process == "$_st_self" || " $_st_seen " == *" $_st_process "* ]] && continue
      for _st_file in "$_st_process"/fd/*; do
        [[ $_st_file -ef $_st_self/fd/1 || $_st_file -ef $_st_self/fd/3 ]] && return 0
      done
      [[ -L $_st_file ]] && continue
      # We may not look: it belongs to another user, or it has ended, perhaps after a fork.
      [[ -e $_st_process/fd/0 || ! -d $_st_process ]] || ! _st_lives || return 0
      _st_raced=1
    done
    _st_seen=$_st_now
    [[ $_st_raced ]] || break
  done
  return 1
}

_st_lives() {
  local _st_stat
  read -r _st_stat <"$_st_process/stat" && [[ ${_st_stat##*) } != [ZX]* ]]
}

# Docker closes the pipes when this shell ends, which would kill a server that writes to them.
_st_linger() {
  while _st_held; do read -r -t 10 || (($? > 128)) || exit; done
  exit
}
