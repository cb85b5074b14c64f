"""A real git repository for a test to change."""

import subprocess


class GitRepository:
    """Commits with no configuration but a name, on the branch `main`."""

    def __init__(self, terminal, root=None, clone_of=None):
        self.terminal, self.root = terminal, root or terminal.project
        self.root.mkdir(exist_ok=True)
        self.git("clone", "-q", clone_of.root, ".") if clone_of else self.git("init", "-q", "-b", "main")

    def git(self, *arguments, date=None):
        name = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        env = self.terminal.env | ({"GIT_COMMITTER_DATE": date} if date else {})
        done = subprocess.run(
            ["git", *name, *arguments], cwd=self.root, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def write(self, files):
        """Write each file by its path, or delete it if its text is None."""
        for name, text in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text, encoding="utf-8")

    def commit(self, files=None, date=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change", date=date)
