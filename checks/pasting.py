"""Follows percache's advice in a scratch copy of a program, as a reader would. The checks of both commands use it."""
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import PERCACHE, ROOT, output

SCRATCH = ROOT / "target/checks/pasted"
COMPILERS = {
    ".c": ["gcc", "-O2", "-g", "-pthread", "-fopenmp"],
    ".cc": ["g++", "-std=c++17", "-O2", "-g", "-pthread", "-fopenmp"],
    ".cpp": ["g++", "-std=c++17", "-O2", "-g", "-pthread", "-fopenmp"],
    ".rs": ["rustc", "--edition=2021", "-O", "-g"],
    ".go": ["go", "build"],
}

Finding = dict[str, Any]


@dataclass(frozen=True)
class Edit:
    """A change that the advice asks for in words. It is made only if the advice has those words, and `{type}` in the
    replacement stands for the new type that the advice declares."""
    words: str
    pattern: str
    replacement: str


def without_twin(text: str) -> str:
    """Removes the program's own cure, so that only the printed one is tested."""
    text = re.sub(r"#ifndef (?:PADDED|FIXED)\n(.*?)(?:#else\n.*?)?#endif\n", r"\1", text, flags=re.DOTALL)
    return re.sub(r"#ifdef (?:PADDED|FIXED)\n.*?(?:#else\n(.*?))?#endif\n", r"\1", text, flags=re.DOTALL)


def build(name: str, suffix: str, text: str) -> str:
    source = SCRATCH / name / f"program{suffix}"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(text)
    output(*COMPILERS[suffix], "-o", str(source.with_suffix("")), str(source))
    return str(source.with_suffix(""))


def report(command: str, *program: str) -> dict[str, Any]:
    """Keeps the recording beside the program, for whoever has to look into a failure."""
    recording = f"{program[0]}.data"
    # A new layout can make a program so quick that the usual rate gives too few samples.
    rate = ["-F", "16000"] if command == "mem" else []
    output(PERCACHE, command, "record", *rate, "-o", recording, "--", *program)
    document: dict[str, Any] = json.loads(output(PERCACHE, command, "report", "-i", recording, "--format", "json"))
    if document["cannot_judge"]:
        raise RuntimeError(f"cannot judge: {document['cannot_judge']}")
    return document


def closing_brace(text: str, opening: int) -> int:
    depth = 0
    for brace in re.compile("[{}]").finditer(text, opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise RuntimeError("a definition has no end")


def paste(text: str, declaration: dict[str, Any]) -> str:
    """Puts a declaration where the report says that it goes."""
    code: str = declaration["text"]
    if declaration["form"] == "new":
        if declaration["language"] in ("Rust", "Go"):
            return f"{text}\n{code}"
        end = [*re.finditer(r"^#include.*\n", text, re.MULTILINE)][-1].end()
        return text[:end] + code + text[end:]
    line = int(declaration["source"].rsplit(":", 1)[1])
    start = sum(map(len, text.splitlines(keepends=True)[:line - 1]))
    opening = text.index("{", start)
    if declaration["form"] == "members":
        # Several structs may start on that line. The right one is the innermost that has the first member.
        first = next(part["name"] for part in declaration["layouts"][0]["parts"] if part["kind"] == "member")
        member = re.compile(rf"\b{first}\b").search(text, opening)
        around = [brace.start() for brace in re.compile("{").finditer(text, opening, member.start() if member else 0)]
        opening = max(brace for brace in around if member and closing_brace(text, brace) > member.start())
        return f"{text[:opening + 1]}\n{code}{text[closing_brace(text, opening):]}"
    end = closing_brace(text, opening) + 1
    if declaration["language"] in ("C", "C++"):
        keywords = [*re.finditer(r"\b(?:typedef\s+)?(?:struct|class)\b", text[:opening])]
        start, end = keywords[-1].start(), text.index(";", end) + 1
    return text[:start] + code + text[end:]


def follow(text: str, finding: Finding, edits: Iterable[Edit], elements: str) -> str:
    """Pastes the declaration, and takes the steps that go with it. `elements` is the length of the program's array."""
    declaration = finding["declaration"]
    advice = " ".join([finding["fix"], *(declaration["steps"] if declaration else [])])
    followed = text
    if declaration:
        followed = paste(text, declaration)
    for edit in edits:
        if edit.words not in advice:
            raise RuntimeError(f"the advice does not say {edit.words!r}: {advice}")
        replacement = edit.replacement.replace("{type}", declaration["layouts"][-1]["name"] if declaration else "")
        followed, count = re.subn(edit.pattern, replacement, followed)
        if not count:
            raise RuntimeError(f"the program has no {edit.pattern!r}")
    if allocation := re.search(r"allocate with `(aligned_alloc\(.*?)`", advice):
        call = allocation[1].replace("n * ", f"{elements} * ")
        followed = re.sub(r"= [^;=]*\b(?:aligned_alloc|malloc)\([^;]*;", f"= {call};", followed)
    if padding := re.search(r"Add (`_pad.*`) wherever a `(\w+)` is built", advice):
        fields = ", ".join(re.findall("`(.*?)`", padding[1]))
        followed = re.sub(rf"(?<!struct )(?<!impl )(?<!-> )\b{padding[2]} {{", f"{padding[2]} {{ {fields},", followed)
    if followed == text:
        raise RuntimeError(f"nothing to follow in: {advice}")
    return followed


def read(source: Path) -> str:
    return without_twin(source.read_text())
