# As `massbank`.
defaults: [massbank, _self_]
