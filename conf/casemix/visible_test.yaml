# The competition's visible test file.
adducts: {"[M+H]+": 79, "[M-H]-": 16, "[M+CH2O2-H]-": 2.6, "[M+Na]+": 1.8, other: 0.6}   # the share of each adduct
energies: {single: 3, merged: 1}   # the shares of spectra at a single energy, and merged from several
classes: null   # the share of each class; null takes the reference database's, and `{}` leaves classes as they are
rare: 10   # levels with fewer molecules are pooled
