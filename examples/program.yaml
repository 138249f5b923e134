defaults: [command, _self_]
# -S leaves out every installed package. For a real program, name its own Python here.
fit: python -S examples/program.py fit {train} {model}
answer: python -S examples/program.py answer {model} {test} {candidates} {out} {params.size_power}
format: mgf
params: {size_power: 0.5}
files: [examples/program.py]
deterministic: true
pretrained: false   # it learns from {train} alone
