#!/usr/bin/env python3
"""Judges the recordings of the replay corpus. It needs no idle CPU, and the same samples give the same answer.

Each report must match the program's known answer, and the verdicts that were saved earlier, if there are any.
Arguments pick the recordings whose names hold one of them. Settings:
  SAVE=1   saves this build's verdicts beside the recordings, for later builds to be compared with
"""
import json
import os
from functools import partial
from typing import Any

from corpus import Case, chosen_cases
from false_sharing import alarm, miss
from harness import PERCACHE, difference, main, output


def verdicts(report: dict[str, Any]) -> list[object]:
    """What a report says about each line, without the figures that only rank them."""
    def of_line(line: dict[str, Any]) -> str:
        accesses = {f"{access['offset']} {access['field']} in {access['function']} at {access['source']}"
                    for access in line["accesses"]}
        subject = f"{line['symbol'] or line['type']} ({line['region']}), {line['line_count']} at {line['address']}"
        return f"{line['verdict']}: {subject}: {'; '.join(sorted(accesses))}: {line['fix']}"

    return ["cannot be judged" if report["cannot_judge"] else "judged", *sorted(map(of_line, report["lines"]))]


def problems(case: Case) -> list[str]:
    report = json.loads(output(PERCACHE, "c2c", "report", "--format", "json", "-i", str(case.recording)))
    wrong = [alarm(report, case.truth), miss(report, case.truth)]
    saved = case.recording.with_suffix(".json")
    if os.environ.get("SAVE"):
        saved.write_text(json.dumps(verdicts(report), indent=1))
    changed = difference(json.loads(saved.read_text()), verdicts(report)) if saved.exists() else []
    return [*filter(None, wrong), *(f"changed: {change}" for change in changed)]


if __name__ == "__main__":
    main({case.name: partial(problems, case) for case in chosen_cases()})
