"""Where the process starts. It imports nothing until Ctrl-C can be taken quietly."""

import gc

#: New objects between collections. At Python's 700, collecting among imports is a tenth of a quick command.
_COLLECT_EVERY = 100_000


def main() -> None:
    gc.set_threshold(_COLLECT_EVERY)
    try:
        from tcprof import interrupts

        interrupts.install()
        from tcprof import main as command

        command.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
