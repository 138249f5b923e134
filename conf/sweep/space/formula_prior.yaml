scorer:
  top_k: {type: int, low: 1, high: 10}
  floor: {type: log, low: 1.0e-4, high: 0.5}
