#!/bin/bash
if [[ $(</app/hello.txt) == 'Hello, Seatrial!' ]]; then reward=1; else reward=0; fi
echo $reward >/logs/verifier/reward.txt
