"""Replay session files through the real drain, and print what was learned and what that cost.

Each project is learned in a scratch folder of its own, one session at a time and the oldest first. The helper
is an OpenAI-compatible server (--url; its key comes from PI_MEMORY_OPENAI_COMPAT_API_KEY), or answers by
files (--files, see file_helper.py). With neither, it learns nothing, which gives the least that the sessions
can cost. Tokens are estimated from the text, so that runs with different helpers can be compared.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import urllib.request
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from file_helper import ChatServer, FileHelper
from product import THIS_CHECKOUT, BenchmarkError, Product

TRIES = 6
TAGS_COUNTED = ("user", "assistant", "failed", "known", "rules")
CUE_LINE = re.compile(r"^[ \t]+(?:[-*] )?(?:cues?|triggers?):.*", re.I | re.M)


def tokens(text):
    """The product's own estimate: four ASCII characters a token, and one for any other character."""
    ascii_chars = len(text.encode("ascii", "ignore"))
    return (ascii_chars + 3) // 4 + len(text) - ascii_chars


def ask_server(url, model, messages):
    """One answer of an OpenAI-compatible server."""
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("PI_MEMORY_OPENAI_COMPAT_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    body = json.dumps({"model": model, "messages": messages}).encode()
    request = urllib.request.Request(f"{url.rstrip('/')}/chat/completions", body, headers)
    with urllib.request.urlopen(request, timeout=600) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def sessions_by_project(folder):
    """The Pi session files below a folder, by their working folder, the oldest first."""
    found = defaultdict(list)
    for path in sorted(folder.resolve().rglob("*.jsonl")):
        with path.open("rb") as file:
            try:
                header = json.loads(file.readline())
                found[header["cwd"]].append((header["timestamp"], path))
            except (ValueError, KeyError, TypeError):
                raise BenchmarkError(f"{path} is not a Pi session.") from None
    if not found:
        raise BenchmarkError(f"{folder} holds no Pi session.")
    return {cwd: [path for _, path in sorted(dated)] for cwd, dated in found.items()}


def count_tokens(exchanges):
    """The tokens of requests and of answers, and of what each is made."""
    counts = Counter()
    for (system, prompt), answer in exchanges:
        counts["request"] += tokens(system["content"] + prompt["content"])
        counts["request: instructions"] += tokens(system["content"])
        for tag in TAGS_COUNTED:
            texts = re.findall(rf"<{tag}>(.*?)</{tag}>", prompt["content"], re.S)
            counts[f"request: {tag}"] += tokens("".join(texts))
        counts["answer"] += tokens(answer)
        counts["answer: cues"] += tokens("".join(CUE_LINE.findall(answer)))
    return counts


def drain(product):
    """Learn the queued session. A call that failed or timed out is made again."""
    for attempt in range(1, TRIES + 1):
        try:
            return product.cli("drain-shutdown-queue")
        except BenchmarkError as error:
            if attempt == TRIES:
                raise
            print(error, file=sys.stderr)
    return None


def learn_project(source, paths, helper):
    """Learn one project's sessions. Returns its entries, its exchanges, and the cost that `import` states."""
    with helper, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # The helper stands in for the session's own model, which by default sees the failed commands.
        product = Product(source, home, learn_failures=1)
        product.env |= helper.settings
        (copies := Path(home, "sessions")).mkdir()
        for number, path in enumerate(paths):
            (copies / f"{number}.jsonl").write_bytes(path.read_bytes())
        stated, session_of, entries = product.cli("import", copies, "--dry-run")["tokens"], {}, []
        for path in paths:
            product.cli("import", path)
            drain(product)
            entries = product.cli("export")["entries"]
            for entry in entries:
                session_of.setdefault((entry["id"], entry["text"]), path.name)
        entries += [proposal["entry"] | {"held": proposal["reason"]} for proposal in product.cli("review")]
    fields = ("section", "scope", "text", "done", "held")
    shown = [
        {"session": session_of.get((entry["id"], entry["text"]), "")}
        | {name: entry[name] for name in fields if name in entry}
        for entry in entries
    ]
    return shown, helper.exchanges, stated


def run(arguments):
    """The report of all projects, which are learned side by side."""
    projects, jobs = sessions_by_project(arguments.sessions), {}
    with ThreadPoolExecutor(len(projects) if arguments.files else 2) as pool:
        for number, (cwd, paths) in enumerate(projects.items(), 1):
            name = f"{number}-" + re.sub(r"\W", "_", re.split(r"[/\\]", cwd)[-1])
            if arguments.files:
                helper = FileHelper(arguments.files / name)
            elif arguments.url:
                helper = ChatServer(partial(ask_server, arguments.url, arguments.model))
            else:
                helper = ChatServer(lambda _: "## Memory Export")
            jobs[name] = pool.submit(learn_project, arguments.source, paths, helper)
    report = {"sessions": sum(map(len, projects.values())), "calls": 0, "tokens": Counter(), "entries": []}
    for name, job in jobs.items():
        entries, exchanges, stated = job.result()
        report["calls"] += len(exchanges)
        report["tokens"].update(count_tokens(exchanges))
        report["tokens"]["stated by import"] += stated
        report["entries"] += [{"project": name} | entry for entry in entries]
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sessions", type=Path, help="a folder of Pi session files")
    helpers = parser.add_mutually_exclusive_group()
    helpers.add_argument("--url", help="the helper's base URL, such as http://127.0.0.1:11434/v1")
    helpers.add_argument("--files", type=Path, metavar="DIR", help="the helper answers by files in DIR")
    parser.add_argument("--model", default="", help="the model's name at --url")
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT, help="the checkout to measure")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    arguments = parser.parse_args()
    if arguments.files:
        (arguments.files / "done").unlink(missing_ok=True)
    report = run(arguments)
    if arguments.json:
        print(json.dumps(report, indent=1, ensure_ascii=False), flush=True)
    else:
        for entry in report["entries"]:
            held = " (waits for review)" if "held" in entry else ""
            print(f"{entry['session']}  [{entry['section']}, {entry['scope']}]{held} {entry['text']}")
        print(f"{report['sessions']} sessions, {len(report['entries'])} entries, {report['calls']} calls")
        for name, count in report["tokens"].items():
            print(f"{count:>9,} tokens: {name}")
    if arguments.files:
        (arguments.files / "done").touch()


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(str(error))
