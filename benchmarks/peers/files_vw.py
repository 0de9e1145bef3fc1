"""Vowpal Wabbit's own reading of a log: for each labelled event, its action (or place), cost and probability."""

import json
import sys
from pathlib import Path

import vowpalwabbit

form, text = sys.argv[1], Path(sys.argv[2]).read_text()
flags = {"vw-cb": "--cb_explore 9 --cb_force_legacy", "vw-adf": "--cb_adf", "dsjson": "--cb_adf --dsjson"}[form]
workspace, events = vowpalwabbit.Workspace(f"{flags} --quiet"), []
for record in filter(str.strip, text.split("\n\n" if form == "vw-adf" else "\n")):
    parsed = workspace.parse(record)
    examples = parsed if isinstance(parsed, list) else [parsed]
    costs = [example.get_label(vowpalwabbit.LabelType.CONTEXTUAL_BANDIT).costs for example in examples]
    offers = [listed for listed in costs if not (listed and listed[0].probability == -1)]  # the shared line's mark
    for place, listed in enumerate(offers):
        for label in (label for label in listed if label.probability > 0):
            action = label.action if form == "vw-cb" else place + 1
            events.append([action, label.cost, label.probability])
print(json.dumps(events))
