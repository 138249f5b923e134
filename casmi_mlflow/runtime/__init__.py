"""What every layer needs: errors, progress, safe files, digests and the compute seam."""
