"""Named, seeded problems, run against mmot and its peers: ``python -m benchmarks --help``."""
