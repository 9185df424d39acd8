"""Solvers: a checked problem in, a result out."""
