"""The experiments of DeepFault and DeepSensor, as rows of data over a few runners."""
