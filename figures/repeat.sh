#!/usr/bin/env bash
# The runs behind figures/records. `make reference` calls this. Stop it at any time: it resumes.
set -euo pipefail
cd "$(dirname "$0")/.."
runs=runs/reference
run() { fairtab reproduce --runs-dir "$runs" "$@"; }
adult() { run --datasets adult -p n_test 400 -p n_fresh 400 "$@"; }
illustrative() { run --datasets german acs_income acs_coverage --models flan-t5-small -p n_test 100 -p n_fresh 100 "$@"; }

run --methods baselines
run --methods zeroshot thresholds -p n_test 1000 -p n_fresh 1000

adult --methods zeroshot thresholds --models flan-t5-small smollm2-135m
adult --methods fairprompt --models flan-t5-small -p meta_model smollm2-1.7b
run --methods softprompt --datasets adult -p n_test 400
adult --methods fewshot --models flan-t5-small -p n_examples 2 -p shares 0,0.5,1
adult --methods fewshot --models flan-t5-large -p n_examples 2 -p shares 0,0.5,1 -p ablation False
adult --methods selfrefine -p retries 0

illustrative --methods fairprompt -p meta_model smollm2-1.7b -p iterations 1
illustrative --methods softprompt -p compare False -p n_pool 128
illustrative --methods fewshot -p ablation False -p n_examples 2 -p shares 0,0.5,1
illustrative --methods selfrefine -p batch_size 8 -p retries 0

rm -r figures/records
for record in "$runs"/*/result.json; do
  folder="figures/records/$(basename "$(dirname "$record")")"
  mkdir -p "$folder" && cp -p "$record" "$folder"
done
fairtab figures
