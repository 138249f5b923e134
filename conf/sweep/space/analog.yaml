scorer:
  top_k: {type: int, low: 5, high: 200}
  power: {type: float, low: 1, high: 8}
  tanimoto_power: {type: log, low: 0.5, high: 4}
  combine: {type: categorical, choices: [sum, max]}
  shift_weight: {type: float, low: 0, high: 1}
