#!/bin/bash
sed -i -e '/intervals.sort()/d' \
  -e 's/in intervals:/in sorted(intervals):/' \
  -e 's/start < merged/start <= merged/' \
  -e 's/(merged\[-1\]\[0\], end)/(merged[-1][0], max(merged[-1][1], end))/' /app/intervals.py
