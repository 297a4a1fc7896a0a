"""The parts from which the files in families/ describe their operators."""
