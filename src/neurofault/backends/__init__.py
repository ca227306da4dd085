"""The runtimes that can run a model. Each meets `core.Backend`."""
