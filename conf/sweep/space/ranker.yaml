scorer:
  trees:
    count: {type: int, low: 50, high: 500}
    depth: {type: int, low: 2, high: 6}
    learning_rate: {type: log, low: 0.02, high: 0.2}
    min_leaf: {type: int, low: 10, high: 200}
