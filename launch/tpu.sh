#!/usr/bin/env bash
# Runs hlt on a Cloud TPU. With --name, copies this checkout's last commit to every worker of that VM or pod,
# installs it and runs it there, through gcloud. Without, runs it on this TPU VM.
#
#   launch/tpu.sh [options] -- --config=paper:1.7b --workdir=gs://bucket/opd
#
#   --name NAME          the TPU's name
#   --zone ZONE          by default, gcloud's own
#   --project PROJECT    by default, gcloud's own
#   --copy PATH          one more file or folder to copy; may be repeated
#   --dry-run            print the commands and run nothing
#
# Each file that a flag names is copied too, such as your config and plug-ins, and each Python file under this
# folder that those name in turn. The run outlives the connection, and the same command follows it again.
#
# Without --name, PYTHON names the interpreter; by default, python3.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=common.sh
source "$here/common.sh"

options="--name --zone --project --copy"
name=""
where=(--worker=all)
extras=()
set_option() {
  case $1 in
    --name) name=$2 ;;
    --copy) extras+=("$2") ;;
    *) where+=("$1=$2") ;;
  esac
}
parse "$@"

# HLT_CLUSTER lets JAX find the other workers through the metadata server. Nothing else turns that on.
environment=(env HLT_CLUSTER=tpu "JAX_PLATFORMS=tpu,cpu")
if [[ -z $name ]]; then
  ((${#where[@]} + ${#extras[@]} == 1)) || fail "--zone, --project and --copy need --name."
  become "${environment[@]}" "${hlt[@]}" "${arguments[@]}"
  exit
fi

launch=$(mktemp -d "${TMPDIR:-/tmp}/hlt-launch-XXXXXXXX")
trap 'rm -rf "$launch"' EXIT
mkdir "$launch/files"

# Prints where a path lies on a worker, whose home stands for the current folder.
remote_path() {
  if [[ $1 == /* || /$1/ == */../* ]]; then
    echo "hlt-files$(cd "$(dirname "$1")" && pwd)/$(basename "$1")"
  else
    echo "$1"
  fi
}

copied=$'\n'
copy() {
  local target word
  target=$launch/files/$(remote_path "$1")
  [[ $copied != *$'\n'"$1"$'\n'* && ! -f $target ]] || return 0
  copied+=$1$'\n'
  echo "Copying $1." >&2
  mkdir -p "$(dirname "$target")"
  if [[ -d $1 ]]; then cp -RLf "$1/." "$target"; else cp -L "$1" "$target"; fi
  # A config names its plug-ins, and either may import a neighbour.
  for word in $(find "$1" -name '*.py' -exec grep -ohE '[[:alnum:]_./-]+' {} + | sort -u); do
    if [[ $word == *.py && -f $word ]]; then copy "$word"; else copy_module "$word"; fi
  done
}

# Copies the module or package of this name, if the current folder has one.
copy_module() {
  local top=${1%%.*}
  if [[ ! $1 =~ ^[[:alpha:]_][[:alnum:]_.]*$ || $top == hlt ]]; then
    return
  elif [[ -f $top/__init__.py ]]; then
    copy "$top"
  elif [[ -f ${1//.//}.py ]]; then
    copy "${1//.//}.py"
  fi
}

for path in ${extras[@]+"${extras[@]}"}; do
  [[ -e $path ]] || fail "--copy: $path does not exist."
  [[ $(remote_path "$path") == "$path" ]] || fail "--copy takes a path under the current folder, not $path."
  copy "${path%/}"
done
for index in "${!arguments[@]}"; do
  # A value follows its flag or an equals sign. It may be a list, and a config's may end in :VARIANT.
  flag="" value=${arguments[index]}
  [[ $value != -*=* ]] || flag=${value%%=*}= value=${value#*=}
  [[ $value != \~/* || ! -f $HOME/${value:2} ]] || value=$HOME/${value:2}
  IFS=, read -ra parts <<<"$value"
  for part in ${parts[@]+"${parts[@]}"}; do
    [[ -f $part ]] || part=${part%:*}
    if [[ -f $part ]]; then
      copy "$part"
      value=${value%%"$part"*}$(remote_path "$part")${value#*"$part"}
    else
      copy_module "$part"
    fi
  done
  arguments[index]=$flag$value
done

git -C "$here" diff --quiet HEAD || echo "Warning: uncommitted changes are not copied." >&2
run git -C "$here/.." archive --prefix=hlt/ "--output=$launch/hlt.tar.gz" HEAD
cp "$here/tpu_worker.sh" "$launch"
quote hlt "${arguments[@]}" >"$launch/command"

tpu_vm=(gcloud compute tpus tpu-vm)
ssh=("${tpu_vm[@]}" ssh "$name" "${where[@]}")
worker=(bash "${launch##*/}/tpu_worker.sh" "${environment[@]}" hlt-venv/bin/python -m hlt.main "${arguments[@]}")
run "${tpu_vm[@]}" scp --recurse "$launch" "$name:" "${where[@]}"
echo "The run outlives this script. To make it save and stop:" >&2
echo "  $(quote "${ssh[@]}" "--command=xargs kill <hlt-latest/pid")" >&2
run "${ssh[@]}" "--command=$(quote "${worker[@]}")"
