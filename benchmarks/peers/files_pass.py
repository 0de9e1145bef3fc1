"""One pass of Vowpal Wabbit over a log, in which it scores its own model and learns nothing. Arguments: LOG FLAG..."""

import sys

import vowpalwabbit

vowpalwabbit.Workspace(arg_list=["--testonly", "--quiet", "-d", *sys.argv[1:]]).finish()
