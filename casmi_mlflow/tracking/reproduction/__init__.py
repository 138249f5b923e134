"""What a run records so that it can be made again, and putting its code back together."""
