"""What evaluating and predicting share: the method, questions from a file, marking, and the stored result."""
