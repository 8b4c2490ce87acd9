#!/usr/bin/env python
import csv
import json

weights = {}
with open("/app/cargo.csv", newline="") as manifest:
    for row in csv.DictReader(manifest):
        if weight := row["weight"]:
            scale = 1000 if weight.endswith("t") else 1
            weights[row["id"].upper()] = float(weight.rstrip("kgt ")) * scale
with open("/app/cargo.json", "w") as output:
    json.dump(weights, output)
