#!/bin/bash
score() { python -m pytest -rA -p no:cacheprovider /tests -k "$1" >&2 && echo 1 || echo 0; }
echo "{\"pruning\": $(score keeps), \"refusing\": $(score refuses)}" >/logs/verifier/reward.json
