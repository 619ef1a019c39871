"""Calls of a likelihood with no gradient: `fit` against emcee and dynesty."""
