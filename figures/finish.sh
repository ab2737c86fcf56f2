#!/usr/bin/env bash
# The runs of docs/study.md that are not yet made. `make study` calls this. It starts from the answers in
# figures/answers and adds to them when it stops, so commit that folder to go on from another machine.
set -euo pipefail
cd "$(dirname "$0")/.."
runs=runs/study
export FAIRTAB_CACHE="$PWD/runs/study-cache"
python figures/answers.py load
trap 'python figures/answers.py save' EXIT

adult() {
  fairtab reproduce --runs-dir "$runs" --datasets adult "$@"
  for record in "$runs"/*/result.json; do
    folder="figures/records/$(basename "$(dirname "$record")")"
    mkdir -p "$folder" && cp -p "$record" "$folder"
  done
}
large() { adult --models flan-t5-large -p n_fresh 3000 "$@"; }

# Move each line to repeat.sh once its record is committed.
large --methods fewshot -p n_examples 4 -p shares 0,0.5,1 -p n_pool 2000 -p n_test 400 -p examples random
fairtab figures
