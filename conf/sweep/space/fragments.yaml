scorer:
  tolerance: {type: log, low: 0.001, high: 0.02}
  hydrogen_shifts: {type: int, low: 0, high: 3}
  second_break: {type: float, low: 0, high: 1}
  intensity_power: {type: float, low: 0, high: 1}
