# shellcheck shell=bash
# What the launch scripts share. They need only bash 3.2, which macOS ships.

dry_run=false

fail() {
  echo "Error: $*" >&2
  exit 1
}

# Prints the arguments so that a POSIX shell reads them back exactly as they are.
quoted() {
  local argument quote="'\\''"
  for argument in "$@"; do
    if [[ $argument =~ ^[[:alnum:]_./:=@,+-]+$ ]]; then
      printf '%s ' "$argument"
    else
      printf "'%s' " "${argument//\'/$quote}"
    fi
  done
}

# Runs a command, or with --dry-run prints it.
perform() {
  if $dry_run; then
    quoted "$@"
    echo
  else
    "$@"
  fi
}

# A script's usage is the comment at its top.
usage() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
  exit 0
}
