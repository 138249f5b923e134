# A sweep sees only molecules that the database holds, so it cannot weigh what the proposals gain.
scorer:
  base:
    weights:
      second: {type: log, low: 0.02, high: 5}
