"""The command line. Each module of commands parses arguments, calls one package of `operations`, and prints.

A command imports its operation when it runs, so that `--help` starts quickly. Its parameters have the names of the
operation's parameters, which is how `flags.py` finds their spelling.
"""
