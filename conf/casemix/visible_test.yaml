adducts: {"[M+H]+": 79, "[M-H]-": 16, "[M+CH2O2-H]-": 2.6, "[M+Na]+": 1.8, other: 0.6}
energies: {single: 3, merged: 1}
classes: null   # null takes the reference database's shares; {} leaves classes as they are
rare: 10        # levels with fewer molecules are pooled
