"""``python -m fairness.cli``."""

from fairness.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
