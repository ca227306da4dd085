"""weights: some layers were never trained or loaded, or hold NaN."""
