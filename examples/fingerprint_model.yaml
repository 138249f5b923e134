_target_: fingerprint_model.FingerprintModel
ridge: 1.0
samples: 20000
