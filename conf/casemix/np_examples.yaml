# The spectra of `enveda-np-examples`, which went through the same pipeline as the hidden test.
adducts: {"[M+H]+": 569, "[M+NH4]+": 98, "[M-H2O+H]+": 24, "[M-2H2O+H]+": 8, "[M+Na]+": 80, "[M+K]+": 16,
          "[M-H]-": 276, "[M-H2O-H]-": 1, "[M+CH2O2-H]-": 105, "[M+Cl]-": 7}
energies: {single: 65, merged: 35}
classes: null
rare: 10
