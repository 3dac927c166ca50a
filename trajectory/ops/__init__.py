"""The kernel calls that know about trading. The general ones are in `neuronet.ops`."""
