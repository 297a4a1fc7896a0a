#!/usr/bin/env bash
# One night's fuzzing: a shard for each backend, then one store and its reports.
set -uo pipefail

usage() {
    cat <<'END'
usage: ci/nightly.sh [RUN_OPTION...]                every shard in turn, and then merge
       ci/nightly.sh shard BACKEND [RUN_OPTION...]  one shard; its status is left for merge
       ci/nightly.sh merge                          merges the shards, reports and judges
       ci/nightly.sh backends                       prints the backends, one a line

RUN_OPTIONs go to `poolfuzz run`. Settings come from NIGHTLY_DIR, NIGHTLY_BACKENDS, NIGHTLY_TIME,
NIGHTLY_SEED, NIGHTLY_KNOWN, NIGHTLY_FAIL_ON, NIGHTLY_COMPARE and POOLFUZZ: see docs/nightly.md.
Exit status: 0 nothing new, 1 a new or regressed cause, 2 bad usage, 3 a broken harness.
END
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
every="torch torch-meta torch-aot torch-inductor xla xla-nofunc torchax jax"
every+=" mlir-linalg mlir-tosa mlir-stablehlo mlir-shapes iree"
every+=" onnxruntime openvino executorch executorch-xnnpack flax equinox keras"
read -ra backends <<<"${NIGHTLY_BACKENDS:-$every}"
dir=${NIGHTLY_DIR:-.poolfuzz/nightly}
seed=${NIGHTLY_SEED:-$(date +%s)}
known=${NIGHTLY_KNOWN:-$root/ci/known.toml}
poolfuzz=${POOLFUZZ:-$root/.venv/bin/poolfuzz}
[[ -n ${POOLFUZZ:-} || -x $poolfuzz ]] || poolfuzz=poolfuzz

# Prints the options that reach a run's device, one word a line. The CPU needs none.
place_of() {
    local words=() device=cpu
    while (($#)); do
        case $1 in
        --device=* | --preload=* | --python=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --device) device=${2:-} words+=("$1" "${2:-}") ;;
        --preload | --python) words+=("$1" "${2:-}") ;;
        esac
        shift
    done
    if [[ $device != cpu ]]; then printf '%s\n' "${words[@]}"; fi
}

shard() {
    local backend=$1 here=$dir/shards/$1
    shift
    # It names a folder that is about to be removed.
    if [[ ! $backend =~ ^[[:alnum:]][[:alnum:]_.-]*$ ]]; then
        echo "nightly.sh: '$backend' is not a backend's name" >&2
        exit 2
    fi
    rm -rf "$here" && mkdir -p "$here" || exit 3
    # Without last night's store, each of its findings would be new again.
    if [[ -d $dir/store ]]; then cp -R "$dir/store" "$here/store" || exit 3; fi
    echo "$seed" >"$here/seed"
    place_of "$@" >"$here/place"
    echo "== $backend, seed $seed"
    "$poolfuzz" run --backend "$backend" --store "$here/store" --seed "$seed" \
        --time "${NIGHTLY_TIME:-10m}" --known "$known" \
        --fail-on "${NIGHTLY_FAIL_ON:-medium}" "$@" 2>&1 | tee "$here/log"
    echo "${PIPESTATUS[0]}" >"$here/status"
    # A shard that was stopped early has not tested what it was meant to.
    if grep -qs '^Interrupted after' "$here/log"; then echo 143 >"$here/status"; fi
}

# Runs a step of the merge. If it fails, the night is red, and the other steps still run.
step() {
    "$poolfuzz" "$@" --store "$dir/store" && return
    verdict=3
    problems+="- \`poolfuzz $1\` failed: see the job's log."$'\n'
    return 1
}

merge() {
    local verdict=0 problems="" rows="" stores=() others=() place=() backend here status outcome format
    for backend in "${backends[@]}"; do
        here=$dir/shards/$backend
        status=$(cat "$here/status" 2>/dev/null)
        case $status in
        0) outcome="nothing new" ;;
        1) outcome="**new or regressed causes**" verdict=$((verdict ? verdict : 1)) ;;
        "") outcome="**broken**: it is missing, or did not finish" verdict=3 ;;
        *) outcome="**broken**: exit status $status" verdict=3 ;;
        esac
        rows+="| $backend | $(cat "$here/seed" 2>/dev/null) | $outcome |"$'\n'
        if [[ -s $here/place ]]; then mapfile -t place <"$here/place"; fi
        # What a broken shard found before it broke is kept too.
        if [[ -d $here/store ]]; then stores+=("$here/store"); fi
    done

    rm -rf "$dir/report" && mkdir -p "$dir/report" || exit 3
    for backend in ${NIGHTLY_COMPARE:-}; do others+=(--backend "$backend"); done
    # Once merged they are set aside, so that tomorrow none can stand in for a missing shard.
    if ((${#stores[@]})) && step merge "${stores[@]}"; then
        rm -rf "$dir/merged-shards" && mv "$dir/shards" "$dir/merged-shards"
        step triage compare ${others[@]+"${others[@]}"} ${place[@]+"${place[@]}"}
    fi
    if [[ -d $dir/store ]]; then
        for format in html md csv junit; do
            step report --format "$format" --out "$dir/report/report.${format/junit/xml}"
        done
    fi

    printf '| Shard | Seed | Outcome |\n| --- | --- | --- |\n%s\n%s\n' "$rows" "$problems" |
        tee "$dir/report/summary.md"
    if [[ -f $dir/report/report.md ]]; then
        cat "$dir/report/report.md" >>"$dir/report/summary.md"
    fi
    echo "The reports are in $dir/report."
    return "$verdict"
}

case ${1:-} in
-h | --help) usage ;;
backends) printf '%s\n' "${backends[@]}" ;;
merge) merge ;;
shard)
    shift
    (($#)) || { usage >&2 && exit 2; }
    shard "$@"
    ;;
"" | -*)
    for name in "${backends[@]}"; do shard "$name" "$@"; done
    merge
    ;;
*) usage >&2 && exit 2 ;;
esac
