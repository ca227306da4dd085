"""Why a model is worse than it should be. Each cause is one experiment, in a file of its own."""
