"""Accuracy on sixteen posteriordb posteriors, beside CmdStan."""
