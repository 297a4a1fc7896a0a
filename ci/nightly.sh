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
Exit status, as in the reports: 1 a red cause, else 3 if anything is incomplete, else 0; 2 bad usage.
END
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dir=${NIGHTLY_DIR:-.poolfuzz/nightly}
seed=${NIGHTLY_SEED:-$(date +%s)}
known=${NIGHTLY_KNOWN:-$root/ci/known.toml}
poolfuzz=${POOLFUZZ:-$root/.venv/bin/poolfuzz}
[[ -n ${POOLFUZZ:-} || -x $poolfuzz ]] || poolfuzz=poolfuzz

# Fills `backends` with those that are named, or else with all that poolfuzz has built in.
choose_backends() {
    local names=${NIGHTLY_BACKENDS:-}
    if [[ -z $names ]] && ! { names=$("$poolfuzz" setup --list) && [[ -n $names ]]; }; then
        echo "nightly.sh: \`$poolfuzz setup --list\` did not list the backends" >&2
        exit 3
    fi
    read -ra backends <<<"${names//$'\n'/ }"
}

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
    # Last night's store says what was fixed, marked and left pending.
    if [[ -d $dir/store ]]; then cp -R "$dir/store" "$here/store" || exit 3; fi
    echo "$seed" >"$here/seed"
    place_of "$@" >"$here/place"
    echo "== $backend, seed $seed"
    "$poolfuzz" run --backend "$backend" --store "$here/store" --seed "$seed" \
        --time "${NIGHTLY_TIME:-10m}" --known "$known" \
        --fail-on "${NIGHTLY_FAIL_ON:-medium}" "$@" 2>&1 | tee "$here/log"
    echo "${PIPESTATUS[0]}" >"$here/status"
}

# Notes what went wrong outside the store. The reports are told, so that none of them is green.
broken() {
    [[ "${problems[*]-}" == *"$1"* ]] || problems+=("$1")
}

# Runs a step of the merge. If it fails, the other steps still run.
step() {
    "$poolfuzz" "$@" --store "$dir/store" || broken "\`poolfuzz $1\` failed: see the job's log."
}

# Leaves in `untested` each reason why the night is incomplete, on a line that names its backend.
merge_stores() {
    local backend said words=()
    # What a broken shard found before it broke is kept too.
    for backend in "${backends[@]}"; do words+=("$dir/shards/$backend/store" --expect "$backend"); done
    # It prints only after it has merged, and its status is then a verdict and no failure.
    said=$("$poolfuzz" merge "${words[@]}" --store "$dir/store") || [[ -n $said ]] || return
    untested=$(grep -v '^Status ' <<<"$said" || true)
}

# Adds a row for each shard to `rows`.
judge_shards() {
    local backend status outcome
    for backend in "${backends[@]}"; do
        status=$(cat "$dir/shards/$backend/status" 2>/dev/null)
        case $status in
        0) outcome="nothing new" ;;
        1) outcome="**new or regressed causes**" is_red=yes ;;
        "") outcome="**broken**: it is missing, or did not finish" ;;
        *) outcome="**broken**: exit status $status" ;;
        esac
        if [[ $'\n'$untested == *$'\n'"$backend"[:\ ]* ]]; then
            case $status in
            0) outcome="**broken**: it was not fully tested" ;;
            1) outcome+=", and **incomplete**" ;;
            3) outcome="**incomplete**" ;;
            esac
        elif [[ $status != [01] ]]; then
            broken "The shard of $backend is ${outcome//\*/}."
        elif [[ $status == 0 ]] && grep -qs ' was barely tested: ' "$dir/shards/$backend/log"; then
            outcome="**barely tested**"
        fi
        rows+="| $backend | $(cat "$dir/shards/$backend/seed" 2>/dev/null) | $outcome |"$'\n'
        if [[ -s $dir/shards/$backend/place ]]; then mapfile -t place <"$dir/shards/$backend/place"; fi
    done
}

write_reports() {
    local line format told=()
    for line in ${problems[@]+"${problems[@]}"}; do told+=(--problem "$line"); done
    for format in html md csv junit; do
        rm -f "$dir/report/report.${format/junit/xml}"
        step report --format "$format" --out "$dir/report/report.${format/junit/xml}" ${told[@]+"${told[@]}"}
    done
}

# Prints the status that the reports state. Only if there is none do the shards' own statuses count.
verdict() {
    local stated
    stated=$(grep -s -m 1 -E '^Status [013]: ' "$dir/report/report.md")
    if [[ -n $stated ]]; then
        echo "${stated//[^0-9]/}"
    elif [[ -n $is_red ]]; then
        echo 1
    elif [[ -n $untested ]] || ((${#problems[@]})); then
        echo 3
    else
        echo 0
    fi
}

merge() {
    local rows="" untested="" is_red="" merged=yes problems=() others=() place=() backend line before
    rm -rf "$dir/report" && mkdir -p "$dir/report" || exit 3
    merge_stores || { merged="" && broken "\`poolfuzz merge\` failed: see the job's log."; }
    judge_shards
    # Once merged they are set aside, so that tomorrow none can stand in for a missing shard.
    if [[ -n $merged && -d $dir/shards ]]; then
        rm -rf "$dir/merged-shards" && mv "$dir/shards" "$dir/merged-shards"
        for backend in ${NIGHTLY_COMPARE:-}; do others+=(--backend "$backend"); done
        step triage compare ${others[@]+"${others[@]}"} ${place[@]+"${place[@]}"}
    fi
    if [[ -d $dir/store ]]; then
        before=${#problems[@]}
        write_reports
        # A report that failed is a problem too, of which the others must be told.
        if ((${#problems[@]} > before)); then write_reports; fi
    fi

    {
        printf '| Shard | Seed | Outcome |\n| --- | --- | --- |\n%s\n' "$rows"
        for line in ${problems[@]+"${problems[@]}"}; do echo "- $line"; done
        echo
    } | tee "$dir/report/summary.md"
    if [[ -f $dir/report/report.md ]]; then
        cat "$dir/report/report.md" >>"$dir/report/summary.md"
    fi
    if [[ -n $untested ]]; then printf 'Incomplete:\n%s\n' "$untested"; fi
    echo "The reports are in $dir/report."
    return "$(verdict)"
}

case ${1:-} in
-h | --help) usage ;;
backends) choose_backends && printf '%s\n' "${backends[@]}" ;;
merge) choose_backends && merge ;;
shard)
    shift
    (($#)) || { usage >&2 && exit 2; }
    shard "$@"
    ;;
"" | -*)
    choose_backends
    for name in "${backends[@]}"; do shard "$name" "$@"; done
    merge
    ;;
*) usage >&2 && exit 2 ;;
esac
