#!/usr/bin/env python3
"""Records the programs of the replay corpus that have no recording yet. It needs two idle CPUs.

Arguments pick the programs whose names hold one of them. Delete a recording to have it made again.
"""
from corpus import FOLDER, chosen_cases
from false_sharing import BUILT
from harness import PERCACHE, output


def main() -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    missing = [case for case in chosen_cases() if not case.recording.exists()]
    # Everything is built first, so that no compiler runs beside a recording.
    commands = [case.program() for case in missing]
    for case, command in zip(missing, commands):
        output(PERCACHE, "c2c", "record", "--sampler", case.sampler, "--keep-registers",
               "-o", str(case.recording), "--", *command)
    print(f"record_corpus: {len(missing)} recorded in {FOLDER}")


if __name__ == "__main__":
    main()
