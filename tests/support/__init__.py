"""What the tests share: harnesses, scripted models, and the paths of the project's files."""

from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
DATA = ROOT / "tests" / "data"
