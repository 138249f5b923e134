# The competition's libraries, with timsTOF as the target instrument.
s_tims:
  libraries: [enveda-180]
  instrument: timsTOF
  adduct_mix: {"[M+H]+": 79, "[M-H]-": 16, "[M+CH2O2-H]-": 2.6, "[M+Na]+": 1.8, other: 0.6}
  size: 2000
s_np:
  libraries: [gnps, massbank, mona, riken]
  instrument: "q-?tof|^tof$|maxis|impact|orbitrap|exactive|qft|itft|hybrid ft"
  in_database: true
  size: 1000
s_np_tims:
  libraries: [enveda-np-examples]
  instrument: timsTOF
