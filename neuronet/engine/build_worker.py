"""The subprocess of `prebuild_programs`: builds the source on stdin for the device that its argument names."""

import sys

from neuronet.engine.device import get_device

if __name__ == "__main__":
    get_device(sys.argv[1]).build_programs([sys.stdin.buffer.read().decode()])
