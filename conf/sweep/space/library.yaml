scorer:
  search:
    similarity: {type: categorical, choices: [entropy, cosine]}
    tolerance: {type: categorical, choices: [0.005, 0.01, 0.02]}
