_target_: two_stage.TwoStage
folds: 5
strength: 1.0
