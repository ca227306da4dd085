"""Why two versions of one model answer differently: their layers are matched, and blamed by experiment."""
