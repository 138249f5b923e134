"""What MLflow's UI shows: descriptions, headline metrics and saved tables."""
