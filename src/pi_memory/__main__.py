"""`python -m pi_memory` and the `pi-memory` program."""

import sys


def main() -> None:
    """Run the command line. A hook goes past click, whose import would take longer than the hook's work."""
    if len(sys.argv) == 3 and sys.argv[1] == "hook" and not sys.argv[2].startswith("-"):
        from pi_memory import _hook

        _hook.run(sys.argv[2])
        sys.exit()

    from pi_memory import _cli

    _cli.main()


if __name__ == "__main__":
    main()
