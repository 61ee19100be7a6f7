#!/usr/bin/env bash
# What tpu.sh runs on each worker, from the folder that it copied there: starts hlt apart from the connection,
# prints its log and ends with its status. gcloud runs it again whenever the connection drops.
set -euo pipefail

launch=$(cd "$(dirname "$0")" && pwd)
latest=hlt-latest # links to the last launch that started a run, which locks its log for as long as it lasts

install() {
  # A log that the user has since removed must not be trained on.
  [[ ! -e hlt-copied ]] || xargs -0 rm -f -- <hlt-copied
  (cd "$launch/files" && find . -type f -print0) >hlt-copied
  cp -R "$launch/files/." .
  # TPU images may come with a Python older than 3.11, so uv brings its own.
  python3 -m pip install --quiet --upgrade --target hlt-uv uv
  hlt-uv/bin/uv venv --quiet --allow-existing --python 3.12 hlt-venv
  hlt-uv/bin/uv pip install --quiet --python hlt-venv --reinstall-package hlt "$launch/hlt.tar.gz[tpu]"
}

start() {
  exec 8>>"$launch/log"
  flock 8
  ln -sfn "$launch" "$latest"
  ln -s "$launch" "$launch/run"
  setsid bash "$0" --detached "$@" </dev/null >&8 2>&1 9>&- &
  exec 8>&-
}

if [[ $1 == --detached ]]; then
  set +e
  (
    set -e
    echo "$BASHPID" >"$launch/pid"
    install
    exec "${@:2}"
  )
  echo $? >"$launch/status"
  rm -r "$launch/pid" "$launch/files" "$launch/hlt.tar.gz"
  exit
fi

# `run` links to the launch whose run this one follows. Once it is there, a retry starts nothing.
(
  trap '' HUP
  flock 9
  if [[ -e $launch/run ]]; then
    exit
  elif [[ ! -e $latest ]] || flock --shared --nonblock "$latest/log" true; then
    start "$@"
  elif cmp -s "$launch/command" "$latest/command"; then
    echo "This command is already running. Following it." >&2
    ln -s "$(readlink "$latest")" "$launch/run"
  else
    echo "Error: this TPU is running another command. Wait for it, or stop it: $(<"$latest/command")" >&2
    exit 1
  fi
) 9>hlt-start.lock

flock --shared "$launch/run/log" true &
tail --lines=100 --follow --sleep-interval=0.2 --pid=$! "$launch/run/log"
if [[ ! -s $launch/run/status ]]; then
  echo "Error: the run was killed. The same command resumes it." >&2
  exit 1
fi
exit "$(<"$launch/run/status")"
