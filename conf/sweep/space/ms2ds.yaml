scorer:
  top_k: {type: int, low: 5, high: 200}
  power: {type: float, low: 0.5, high: 16}
  tanimoto_power: {type: log, low: 0.5, high: 4}
  combine: {type: categorical, choices: [sum, max]}
