"""ResearchRealORL.mq5: record the trades of an MQL5 Signal as a pass. The same as `neuronet research --signal`."""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from experts.cli import main
from trajectory.replay.signal_replay import replay_signal

__all__ = ["replay_signal"]

if __name__ == "__main__":
    if not any(argument.startswith(("--signal", "--help", "-h")) for argument in sys.argv):
        print("ResearchRealORL needs --signal FILE", file=sys.stderr)
        sys.exit(2)
    sys.exit(main(["research", *sys.argv[1:]]))
