"""What every package needs: errors, options, files, statistics and the base of all results. Free of torch."""
