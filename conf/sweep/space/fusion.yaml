scorer:
  weights:
    second: {type: log, low: 0.02, high: 5}
