"""Fuzz one reader with atheris. Further arguments go to libFuzzer.

python bench/fuzz.py markdown -max_total_time=180 -rss_limit_mb=1024 -timeout=5
"""

import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pi_memory"]):
    from pi_memory import PiMemoryError
    from pi_memory._entries import gate, markdown, splicing
    from pi_memory._entries.model import Entry
    from pi_memory._hosts import PI
    from pi_memory._learning import export, transcript
    from pi_memory._safety.secrets import mask
    from pi_memory._sidecar import frames

SESSION = (Path(__file__).parent.parent / "tests/data/pi-sessions/compaction.jsonl").read_bytes()
# Regular expressions hide their branches from the fuzzer, so the bytes from 128 up stand for these.
WORDS = [
    "\n",
    "\n\n",
    "\r\n",
    "- ",
    "* ",
    "1. ",
    "  ",
    "## ",
    "### ",
    "Todos",
    "Findings",
    "Memory Export",
    "```",
    "<!--",
    "-->",
    " id:abc ",
    " ts:",
    "[user] ",
    "[x] ",
    "&#60;",
    "---",
    "(overflow) → auto-",
    "[replaces abc]",
    "<read-files>",
    "<think>",
    "password",
    "token",
    "Bearer ",
    "://",
    "@",
    "sk-",
    "eyJ",
    "ghp_",
    "=",
    ": ",
    "-----BEGIN RSA PRIVATE KEY-----",
    "密码是",
    "a1B2c3D4e5F6",
    "[REDACTED]",
    '"',
    "\u2028",
    "\ufeff",
    "设备",
    '{"type":',
    '"message"',
    "null",
    '"query"',
    '"marks":',
    '"cap":',
    '"env":',
    '"parentId":',
    '"content":',
    "[{",
    "}]",
    "\\ud800",
    "1e999",
]


def text_of(data):
    return "".join(chr(byte) if byte < 128 else WORDS[byte % len(WORDS)] for byte in data)


def read_markdown(data):
    text = text_of(data)
    document = markdown.parse(text)
    assert document.text == text == splicing.splice(document, {})
    with suppress(PiMemoryError):
        entry = Entry(id="abc", section="Todos", text=gate.clean(text).text)
        (item,) = markdown.parse(splicing.splice(markdown.parse(""), {}, [entry])).items
        assert item.entry == entry


def read_export(data):
    with suppress(PiMemoryError):
        export.split_summary(text_of(data))
    with suppress(PiMemoryError):
        export.facts_in(text_of(data))


def read_session(data, scratch=tempfile.TemporaryDirectory()):  # noqa: B008
    at = int.from_bytes(data[:3]) % len(SESSION)
    path = Path(scratch.name, "session.jsonl")
    path.write_bytes(SESSION[:at] + text_of(data[4:]).encode() + SESSION[at + sum(data[3:4]) :])
    with suppress(PiMemoryError):
        transcript.pieces(transcript.passages(PI.read_transcript(path), exported=False))


def read_frames(data):
    for line in frames.lines(io.BytesIO(data + b"\n" + text_of(data).encode())):
        with suppress(PiMemoryError):
            frames.request_from(frames.decode(line))


def read_secrets(data):
    once = mask(text_of(data))
    assert mask(once) == once


if __name__ == "__main__":
    target = globals()[f"read_{sys.argv.pop(1)}"]
    atheris.Setup(sys.argv, lambda data: target(data))
    atheris.Fuzz()
